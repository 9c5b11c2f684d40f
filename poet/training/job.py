"""One model to train, described so that any process can run it."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from poet.catalog.items import Item, read_items
from poet.features.store import FeatureStore
from poet.hardware import describe_device
from poet.models.interface import Sizes
from poet.models.registry import Recipe
from poet.parcels import Parcel
from poet.settings import Model, Train
from poet.text.codec import Codec
from poet.training.checkpoint import Checkpoint, Checkpoints
from poet.training.courses import plan_courses
from poet.training.events import Listener, Started
from poet.training.examples import Examples
from poet.training.lessons import Lessons
from poet.training.loop import Trainer
from poet.training.team import Team
from poet.training.validation import Validator, selection_metric


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    sizes: Sizes
    codec: Codec
    settings: Train
    seed: int
    items: Parcel
    features: Parcel
    self_critical: bool = False

    def run(self, device: torch.device, checkpoints: Checkpoints, listener: Listener) -> Checkpoint:
        """The history and the best weights."""
        torch.manual_seed(self.seed)  # every worker starts from the same weights
        model, store, team = self.recipe.build(self.sizes).to(device), FeatureStore(self.features.unpack()), Team()
        train, val = (
            Examples(store.usable(read_items(self.items.unpack(), split)), store, self.codec, model.copies)
            for split in ("train", "val")
        )
        model.scaler.fit(train.features, train.items)
        lessons = Lessons(train, model)
        if not model.learns:
            model.memorise((lesson.batch, lesson.captions) for lesson in lessons.in_order(range(len(train))))
            return Checkpoint(best_weights={name: tensor.cpu() for name, tensor in model.state_dict().items()})
        listener(Started(describe_device(device), team.size))
        courses = plan_courses(model, self.settings, self.self_critical)
        selected_on = selection_metric(val.items, courses[-1].is_rewarded)
        validator = Validator(Lessons(val, model, lessons), selected_on, self.settings.precision, team)
        state = Trainer(lessons, validator, self.settings, self.seed, checkpoints, listener, team).fit(courses)
        return Checkpoint(state.history, state.best_epoch, state.best_weights, temperature=state.temperature)


def sizes_for(train: Iterable[Item], store: FeatureStore, codec: Codec, model: Model) -> Sizes:
    return Sizes(
        frames=max(len(store[item.id]) for item in train),
        **vars(store.layout),
        words=len(codec.words),
        aspects=len(codec.aspects),
        aspect_keys=len(codec.aspect_keys),
        width=model.width,
        dropout=model.dropout,
    )
