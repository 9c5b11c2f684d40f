"""The beam search of a language model, against transformers' own, and its steering."""

import pytest
import torch

from poet import PoetError
from poet.models.language_model import LanguageModel
from poet.settings import Search
from tests.language_models import untrained_llama

CPU = torch.device("cpu")
PROMPTS = ["dress", "Alda lamp with a round shade and long sleeves"]
TOKENS = 8


def untrained_bert(folder):
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dress", "lamp", "##s", *"红色长裙。"]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertForMaskedLM(BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    torch.manual_seed(0)
    return LanguageModel(untrained_llama(tmp_path_factory.mktemp("llama")), CPU, torch.float32)


def last_texts(model, prompts, forbidden=None):
    """Return what a greedy search has written after its last step."""
    written = {}

    def check_of(prompt):
        def check(text, finished):
            if finished or (forbidden and forbidden in text):
                return False
            written[prompt] = text
            return True

        return check

    model.generate(prompts, list(map(check_of, prompts)), TOKENS, Search(beams=1))
    return [written[prompt] for prompt in prompts]


def greedy_without_cache(model, prompt):
    ids = model.encode(prompt)
    for _ in range(TOKENS):
        logits = model.network(torch.tensor([ids])).logits[0, -1].detach()
        logits[model.end_id] = -torch.inf
        ids.append(int(logits.argmax()))
    return model.decode(ids[-TOKENS:])


@pytest.mark.parametrize("make", [untrained_llama, untrained_bert])
def test_a_padded_batch_with_a_cache_writes_what_each_prompt_does_alone(make, tmp_path):
    model = LanguageModel(make(tmp_path), CPU, torch.float32)
    assert last_texts(model, PROMPTS) == [greedy_without_cache(model, prompt) for prompt in PROMPTS]


def test_a_check_steers_the_search_to_other_words(llama):
    (free,) = last_texts(llama, PROMPTS[:1])
    (steered,) = last_texts(llama, PROMPTS[:1], forbidden=free[:3])
    assert steered and free[:3] not in steered


def test_a_prompt_whose_check_allows_nothing_gets_nothing(llama):
    assert llama.generate(PROMPTS[:1], [lambda *_: False], TOKENS, Search(beams=2)) == [([], False)]


def test_an_aspect_cannot_pose_as_the_end_of_the_text(llama):
    assert llama.end_id not in llama.encode(f"size:{llama.tokenizer.eos_token}")


def test_word_pieces_are_joined_as_chinese_is_written(tmp_path):
    bert = LanguageModel(untrained_bert(tmp_path), CPU)
    assert bert.decode(bert.encode("红色长裙。")) == "红色长裙。"


def test_a_folder_without_a_language_model_is_refused(tiny_backbone):
    with pytest.raises(PoetError, match="is not a language model"):
        LanguageModel(tiny_backbone, CPU)
