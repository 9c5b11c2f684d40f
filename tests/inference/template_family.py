"""A model family that is no CaptionModel. It learns which description goes with each set of aspects.

In params.yaml:  template: {base: template_family.py:TEMPLATES, ignore: [尺码]}
"""

import json

from poet.inference.trained import TrainedCaptioner
from poet.models.registry import ModelFamily
from poet.training.job import ModelTrainer, TrainingResult


class TemplateTrainer(ModelTrainer):
    def __init__(self, job, *, ignore: tuple[str, ...] = ()):
        super().__init__(job)
        self.ignore = ignore

    def fit(self, device, checkpoints, listener):
        templates = []
        for item in self.items("train"):
            aspects = [str(aspect) for aspect in item.aspects if aspect.key not in self.ignore]
            templates.append({"aspects": aspects, "text": item.descriptions[0]})
        return TrainingResult(best_weights=templates)

    def save(self, result, folder):
        (folder / "templates.json").write_text(json.dumps(result.best_weights))


class TemplateCaptioner(TrainedCaptioner):
    def __init__(self, folder, options):
        super().__init__(folder, options)
        self.templates = json.loads((folder / "templates.json").read_text())

    def generate(self, requests):
        return [self.apply_guard([self.closest_text(request.aspects)], request) for request in requests]

    def closest_text(self, aspects):
        wanted = set(map(str, aspects))
        return max(self.templates, key=lambda template: len(wanted.intersection(template["aspects"])))["text"]


TEMPLATES = ModelFamily(trainer=TemplateTrainer, captioner=TemplateCaptioner)
