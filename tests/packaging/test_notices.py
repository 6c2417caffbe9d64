"""The licence texts that an installer adds to those in the wheels."""

from importlib.metadata import PathDistribution, distribution

import pytest

import notices

pytest.importorskip("spdx")


def wheel(directory, *fields):
    (directory / "METADATA").write_text("\n".join(["Name: oak", "Version: 1", *fields]))
    return PathDistribution(directory)


def test_a_wheel_that_only_names_its_licence_gets_the_text(tmp_path):
    text = notices.of_wheel(wheel(tmp_path, "License: MIT", "Author: The Oak project")).text

    assert "Copyright (c) The Oak project\n\nPermission is hereby granted, free of charge" in text


@pytest.mark.parametrize("fields", [[], ["License: Ours", "Author: MIT"]])
def test_a_wheel_whose_terms_are_unknown_stops_the_build(tmp_path, fields):
    with pytest.raises(SystemExit, match="oak 1 has no licence text"):
        notices.of_wheel(wheel(tmp_path, *fields))


def test_the_fonts_and_symbols_for_maths_have_their_whole_terms():
    found = notices.of_borrowed_files(map(distribution, ("ziamath", "ziafont", "latex2mathml")))
    texts = {notice.title: notice.text for notice in found}

    assert "The STIX Fonts Project Authors" in texts["STIX Two Math font"]
    assert "PERMISSION & CONDITIONS" in texts["STIX Two Math font"]
    assert "Bitstream Vera Fonts Copyright" in texts["DejaVu Sans font"]
    assert "CONDITIONS ON DISTRIBUTION AND MODIFICATION" in texts["unimathsymbols"]
