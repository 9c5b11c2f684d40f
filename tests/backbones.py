"""Small image models with random weights, for tests of the code around a backbone."""

import shutil


def untrained_backbone(kind, tiny_backbone, folder):
    """Save a model of transformers' type `kind` in `folder`, with `tiny_backbone`'s preprocessor. Return the folder."""
    from transformers import AutoConfig, AutoModel

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = small | {"image_size": 64, "patch_size": 32}
    if kind == "vit":
        options = vit
    elif kind == "resnet":
        options = {"hidden_sizes": [16] * 4, "depths": [1] * 4}
    else:
        options = {"vision_config": vit, "text_config": small}
    AutoModel.from_config(AutoConfig.for_model(kind, **options)).save_pretrained(folder)
    shutil.copy(tiny_backbone / "preprocessor_config.json", folder)
    return folder
