import itertools

import numpy as np
import pytest

from ssjax._src.tasks import scenes
from ssjax._src.tasks.automaton import Automaton
from ssjax._src.tasks.scenes import Scene, Thing

RED, BLUE = Thing("large", "red", "square"), Thing("small", "blue", "square")


def test_held_out_scenes_are_unseen_arrangements_of_seen_things():
    train, val, test = (set(scenes.scenes_of(split)) for split in ("train", "val", "test"))
    assert len(train) + len(val) + len(test) == len(train | val | test) == 48 * 47 * 2
    assert len(test) == pytest.approx(451, abs=1)
    assert {scene.first for scene in test} <= {scene.first for scene in train}


def test_a_scene_has_the_captions_of_its_grammar():
    support = Automaton(scenes.grammar(Scene(RED, BLUE, "column"))).support(100)
    captions = {" ".join(words): chance for words, chance in support.items()}
    assert len(captions) == 2**5
    assert sum(captions.values()) == pytest.approx(1)
    assert captions["a large red square above a blue square"] == pytest.approx(
        0.5 * 0.7 * 0.6 * 0.8 * 0.4
    )
    assert "there is a blue square below a red square" in captions
    assert "a blue square above a red square" not in captions
    assert set(itertools.chain(*support)) <= set(scenes.WORDS)


@pytest.mark.parametrize(("layout", "axis"), [("column", 0), ("row", 1)])
def test_a_picture_shows_what_the_caption_says(layout, axis):
    (picture,) = scenes.paint([Scene(RED, BLUE, layout)], np.random.RandomState(0))
    red, blue = (np.argwhere(picture[..., channel] > 150) for channel in (0, 2))
    assert red[:, axis].max() < scenes.SIDE / 2 <= blue[:, axis].min()
    assert len(red) > 2 * len(blue)


def test_pictures_of_one_scene_differ_and_follow_the_seed():
    twice = [Scene(RED, BLUE, "row")] * 2
    first, again = (scenes.paint(twice, np.random.RandomState(0)) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert (first[0] != first[1]).mean() > 0.5
