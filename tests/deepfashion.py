"""Annotation files in DeepFashion's official layout."""

import numpy as np

# As shares of the box: collars, sleeves, waists and hems, left then right.
DRESS = np.array([(0.4, 0.1), (0.6, 0.1), (0.1, 0.3), (0.9, 0.3), (0.3, 0.5), (0.7, 0.5), (0.1, 0.9), (0.9, 0.9)])


def write_official(folder, boxes, landmarks, splits):
    """Write the three files. Each argument has an entry for each of img/0.jpg, img/1.jpg and so on."""
    _write_list(folder / "Anno/list_bbox.txt", boxes)
    _write_list(folder / "Anno/list_landmarks.txt", landmarks)
    _write_list(folder / "Eval/list_eval_partition.txt", [[split] for split in splits])


def landmark_fields(points, hidden=()):
    """Return a flag, x and y for each point, as a row of list_landmarks.txt ends."""
    fields = []
    for index, (x, y) in enumerate(points):
        fields += [int(index in hidden), x, y]
    return fields


def _write_list(path, rows):
    lines = [str(len(rows)), "image_name and other columns"]
    for index, fields in enumerate(rows):
        lines.append(" ".join([f"img/{index}.jpg", *map(str, fields)]))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))
