"""Reading experiment files."""

import sys

import pytest

from launch.sweeps.experiment import get_shard, read_experiment
from tests.support import read_manual_blocks


@pytest.fixture
def parse_experiment(tmp_path):
    def read_text(text, **arguments):
        (tmp_path / "e.toml").write_text(text)
        return read_experiment(tmp_path / "e.toml", **arguments)

    return read_text


def get_keys(experiment):
    return {run.key for run in experiment.runs}


def test_lists_cases_and_variants_are_crossed_trial_by_trial(parse_experiment):
    runs = parse_experiment(
        """
        rate = [0.2, 0.4]
        seed = 7
        trials = 3
        cases = { small = { size = 32 }, large = { size = 64, block = 16 } }
        [variants.ours]
        max-iterations = [5, 9]
        [variants.slow]
        method = "tswcs"
        mode = "isolated"
        rate = 0.3
        trials = 1
        """
    ).runs
    assert [run.trial for run in runs] == [0] * 10 + [1] * 8 + [2] * 8
    assert all(run.options["seed"] == 7 + run.trial for run in runs)
    assert len({run.key for run in runs}) == 26
    slow = [run.options for run in runs if "method" in run.options]
    assert [(o["rate"], o["size"], o.get("block")) for o in slow] == [
        (0.3, 32, None),
        (0.3, 64, 16),
    ]


def test_a_nested_list_gives_one_run_several_values(parse_experiment):
    runs = parse_experiment('crash = [[], "1@2", ["0@5", "3@5"]]').runs
    assert [run.options["crash"] for run in runs] == [(), ("1@2",), ("0@5", "3@5")]


def test_a_list_of_seeds_is_the_trials(parse_experiment):
    assert get_keys(parse_experiment("seed = [4, 5, 9]", trial_count=2)) == get_keys(
        parse_experiment("seed = 4\ntrials = 2")
    )


def test_keys_follow_settings_and_not_their_spelling(parse_experiment):
    before = get_keys(parse_experiment("rate = [0.2, 0.4]\ntrials = 2"))
    assert before < get_keys(
        parse_experiment('trials = 3\nsnr = 40\n[variants."a b"]\nrate = [0.4, 0.3, 0.2]')
    )
    assert not before & get_keys(parse_experiment("rate = [0.2, 0.4]\ntrials = 2\nsnr = 30"))


def test_keys_follow_the_contents_of_data_and_not_its_location(parse_experiment, tmp_path):
    key_sets = []
    for name, contents in {"a": "1,2", "b": "1,2", "c": "1,3"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.csv").write_text(contents)
        key_sets.append(
            get_keys(parse_experiment('input = "{data}/x.csv"', data_directory=tmp_path / name))
        )
    assert key_sets[0] == key_sets[1] != key_sets[2]
    assert get_keys(parse_experiment('input = "a/x.csv"')) == key_sets[0]


def test_variants_with_equal_settings_share_runs(parse_experiment):
    experiment = parse_experiment(
        '[variants.a]\n[variants.b]\nmethod = "ep"\n[variants.c]\nrate = 0.1'
    )
    assert (len(experiment.runs), len(experiment.get_distinct_runs())) == (3, 2)
    assert [run.options["rate"] for run in experiment.get_distinct_runs(["c"])] == [0.1]


@pytest.mark.parametrize("shard_count", [1, 3, 7, 10])
def test_shards_contain_every_run_once(shard_count):
    parts = [get_shard(range(10), index, shard_count) for index in range(shard_count)]
    assert all(parts)
    assert [run for part in parts for run in part] == list(range(10))


def test_the_manuals_example_is_valid(parse_experiment):
    assert len(parse_experiment(read_manual_blocks("sweeps.md", "toml")[0]).runs) == 120


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat = 0.3", "did you mean rate"),
        ("trails = 3", "did you mean trials"),
        ("[variants.a]\nmethd = 'ep'", "did you mean method"),
        ("[variant.a]", "did you mean variants"),
        ("[[variants]]\nrate = 0.2", r"\[variants.NAME\]"),
        ("method = ['ep', 'wbdcs']", "did you mean wbdcs-bkf"),
        ("param = { prio = 'auto' }", "did you mean prior"),
        ("rate = [0.2, 2]", "--rate"),
        ("rate = []", "at least one value"),
        ("rate = [0.2, 0.2]", "only once"),
        ("trials = 0", "at least 1"),
        ("trials = 2\nseed = [1, 2]", "omit trials"),
        ("[variants.a]\nseed = 1", "share one"),
        ("input = '{data}/x.png'", "--data"),
        ("input = 'x.png'", "there is no .*x.png"),
        ("rate = [0.2]\n[figures.a]\ny = 'nsme'", "did you mean nmse"),
        ("rate = [0.2]\n[figures.a]\npanel = 'rate'", "did you mean panels"),
        ("rate = [0.2]\n[figures.a]\nwhere = { rate = 0.3 }", "there is no rate 0.3"),
        ("rate = [0.2]\n[figures.a]\naverage = 'rate'", "both shown and averaged"),
        ("rate = [0.2]\n[figures.'../a']", "letters"),
        ("[variants.ours]\n[differences.d]\nfirst = 'ours'\nsecond = 'our'", "did you mean ours"),
    ],
)
def test_a_bad_file_reports_the_cause(parse_experiment, text, message):
    with pytest.raises(ValueError, match=message):
        parse_experiment(text)


@pytest.mark.parametrize("method", ["own_method.py:recover", "own_method:recover"])
@pytest.mark.parametrize("edited", ["own_method.py", "own_gains/__init__.py", "own_scale.py"])
def test_keys_depend_on_a_plugin_and_its_imports(
    parse_experiment, tmp_path, monkeypatch, method, edited
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_gains").mkdir()
    (tmp_path / "own_gains/__init__.py").write_text("from own_scale import SCALE\n")
    (tmp_path / "own_scale.py").write_text("SCALE = 1\n")
    (tmp_path / "own_method.py").write_text("def recover(_):\n    import own_gains\n    yield\n")
    try:
        before = get_keys(parse_experiment(f'method = "{method}"'))
        (tmp_path / "unrelated.py").write_text("SCALE = 3\n")
        assert get_keys(parse_experiment(f'method = "{method}"')) == before
        with (tmp_path / edited).open("a") as stream:
            stream.write("SCALE = 2\n")
        assert get_keys(parse_experiment(f'method = "{method}"')).isdisjoint(before)
    finally:
        sys.modules.pop("own_method", None)
