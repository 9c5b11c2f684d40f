from poet.inference.job_summary import commonest_causes


def test_errors_that_differ_in_a_name_or_a_number_are_one_cause():
    errors = [
        "id is empty",
        *(f"{name}: no such file" for name in ("a.jpg", "my dress.mp4", "裙.png")),
        "b.jpg: no such file; c.jpg: no such file",
        *(f"media http://shop.example/{number}.jpg: HTTP 404; and there are no aspects" for number in range(3)),
        "media http://shop.example/9.jpg: HTTP 500; and there are no aspects",
        "no clip is named red",
        "no clip is named blue",
    ]
    assert commonest_causes(errors) == [(4, errors[1]), (3, errors[5]), (2, "no clip is named red")]
