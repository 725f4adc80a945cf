import tomllib

import pytest
import tomli_w

from pyoptprog.runs.config import parse_config


def test_assignments_are_toml_values_or_else_text():
    values = {"program": {"kind": "Stack", "programs": [{"kind": "Dense"}]}}
    config = parse_config(
        values,
        [
            "training.learning_rate=1e-2",
            "training.schedule=constant",
            "data.target=2024",
            "data.ignore=['a', 'b']",
            "data.separator=;",
            "program.programs.0.activation=tanh",
        ],
    )
    assert (config.training.learning_rate, config.training.schedule) == (0.01, "constant")
    assert (config.data.target, config.data.ignore) == (["2024"], ["a", "b"])
    assert config.data.separator == ";"
    assert config.program["programs"] == [{"kind": "Dense", "activation": "tanh"}]
    assert values["program"]["programs"] == [{"kind": "Dense"}]


def test_an_earlier_config_gets_the_options_that_its_version_implied():
    def options(version, **training):
        config = parse_config({"format_version": version, "training": training})
        assert config.format_version == 5
        return config.training.model_dump(exclude_none=True)

    off = dict.fromkeys(["ramps", "trials", "calibrate", "group_copies"], False)
    assert options(1) == off and options(1, calibrate=True) == off | {"calibrate": True}
    assert options(2) == {"group_copies": False} and options(3) == {}
    for stated in {"constraints": ["y0 <= x0"]}, {"program": {"constraints": ["y0 <= x0"]}}:
        assert parse_config({"format_version": 4, **stated}).training.scale_rows is False
        assert parse_config({"format_version": 5, **stated}).training.scale_rows is None


def test_a_config_survives_toml():
    config = parse_config(
        {"constraints": [{"sum": ["a", "b"], "equals": 1}, {"each": "a", "lower": 0}]},
        ["training.epochs=3"],
    )
    assert parse_config(tomllib.loads(tomli_w.dumps(config.to_values()))) == config


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("training.epoch=3", r"unknown config key training.epoch \(did you mean training.epochs"),
        ("epochs=3", "did you mean training.epochs"),
        ("training.epochs=0", "training.epochs = 0"),
        ("training.epochs=true", "training.epochs = True"),
        ("training.learning_rate=nan", "finite"),
        ("training.schedule=linear", "'cosine' or 'constant'"),
        ("data.encoding=klingon", "'klingon' is not a text encoding"),
        ("seed", "not KEY=VALUE"),
        ("program.terms.more=1", "cannot set program.terms.more"),
        ("policy.units=5", "a policy has no program"),
        ("format_version=6", "upgrade"),
        ("constraints=[{lower=0}]", "constraints.0: name the targets"),
        ("constraints=[{each='a'}]", "give either"),
        ("constraints=[{each='a', lower=2, upper=1}]", "no value lies"),
    ],
)
def test_a_mistake_is_named_on_one_line(assignment, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_config({"program": {"terms": 5}}, [assignment])
    assert "\n" not in str(caught.value)
