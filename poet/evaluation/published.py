"""The figures of Zhang et al., "Poet: Product-oriented Video Captioner for E-commerce", ACM MM 2020."""

MEASURES = ("BLEU-1", "METEOR", "ROUGE_L", "CIDEr", "aspect_agreement", "distinct-4", "distinct-5")

STATISTICS = {  # Table 1 and section 4.1
    "BFVD": {"videos": 43_166, "sentences": 43_166, "vocabulary": 30_846, "hours": 140.4},
    "FFVD": {"videos": 32_763, "sentences": 32_763, "vocabulary": 34_046, "hours": 252.2},
}
SPLITS = {
    "BFVD": {"train": 28_058, "val": 2_158, "test": 12_950},
    "FFVD": {"train": 21_554, "val": 1_658, "test": 9_948},
}
_SCORES: dict[str, dict[str, tuple[float, ...]]] = {  # Tables 2, 4 and 5, in the order of MEASURES
    "BFVD": {
        "aa-mplstm": (11.31, 6.02, 10.08, 9.76, 54.31, 2.94e5, 3.20e6),
        "aa-seq2seq": (11.96, 6.14, 11.05, 11.67, 54.85, 4.74e5, 4.52e6),
        "aa-hrne": (11.82, 5.98, 10.23, 11.86, 55.98, 5.02e5, 4.73e6),
        "aa-salstm": (11.78, 5.88, 10.18, 11.57, 55.93, 5.10e5, 4.90e6),
        "aa-recnet": (11.17, 6.01, 11.05, 11.67, 54.94, 5.06e5, 4.92e6),
        "unified-transformer": (11.28, 6.32, 10.43, 12.66, 55.12, 3.35e5, 2.91e6),
        "pointernet": (12.09, 6.34, 11.19, 12.58, 56.01, 5.36e5, 5.02e6),
        "poet": (14.55, 7.11, 12.13, 13.48, 56.69, 5.16e5, 5.10e6),
        "poet-pointer": (13.26, 6.60, 11.53, 13.18),
        "poet-pointer-no-kl": (12.43, 6.48, 10.86, 12.25),
        "poet-no-kl": (11.85, 6.34, 10.58, 12.09),
        "poet-gcn": (11.90, 6.09, 10.31, 9.52),
    },
    "FFVD": {
        "aa-mplstm": (14.52, 7.96, 13.85, 17.38, 61.63, 3.15e5, 3.22e6),
        "aa-seq2seq": (14.77, 7.87, 13.74, 18.54, 62.01, 4.08e5, 3.69e6),
        "aa-hrne": (13.58, 6.75, 12.06, 20.10, 60.39, 4.32e5, 3.88e6),
        "aa-salstm": (16.25, 7.72, 14.63, 19.46, 62.17, 4.58e5, 4.20e6),
        "aa-recnet": (15.11, 8.03, 14.18, 19.08, 62.21, 4.45e5, 4.02e6),
        "unified-transformer": (14.39, 7.42, 13.45, 21.00, 62.01, 3.39e5, 2.90e6),
        "pointernet": (15.28, 7.77, 14.02, 18.85, 61.30, 4.40e5, 3.99e6),
        "poet": (16.04, 8.06, 14.82, 21.71, 62.70, 4.60e5, 4.25e6),
        "poet-pointer": (16.13, 7.79, 14.50, 20.57),
        "poet-pointer-no-kl": (15.53, 7.89, 14.18, 19.73),
    },
}


def published_scores(dataset: str) -> dict[str, dict[str, float]]:
    """Return the paper's scores by model and measure. A data set that is not in the paper has none."""
    rows = _SCORES.get(dataset.upper(), {})
    return {model: dict(zip(MEASURES, row, strict=False)) for model, row in rows.items()}  # ablations have only four


def published_statistics(dataset: str) -> dict[str, float]:
    """Return the paper's sizes of a data set and of its splits. A data set that is not in the paper has none."""
    name = dataset.upper()
    return {**STATISTICS.get(name, {}), **SPLITS.get(name, {})}
