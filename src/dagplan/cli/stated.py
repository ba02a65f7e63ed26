"""What the user states: each config in turn, then the flags."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dagplan.core.errors import InputError, suggestion
from dagplan.core.files import shipped

CONFIGS = shipped("configs")
SECTIONS = ("data", "model", "trainer")
# A number of epochs replaces an earlier number of steps, and the reverse. These are the values that lift each limit.
NO_LIMIT = {"trainer.max_steps": -1, "trainer.max_epochs": None}


class Setting(NamedTuple):
    key: str  # such as "data.path"
    value: Any  # from a config, what YAML makes of it; from a flag, its text, or None for null
    spelt: Any  # the same with every scalar as it was written, which is how names are taken
    flag: bool = False


def read_settings(args: Sequence[str]) -> list[Setting]:
    """In order of rising precedence. Flags override configs wherever they stand."""
    flags = list(_read_flags(args))
    layers = [read_config(config_path(flag.value)) for flag in flags if flag.key == "config"]
    layers.append([flag for flag in flags if flag.key != "config"])
    settings = []
    for layer in layers:
        limits = {setting.key for setting in layer if setting.key in NO_LIMIT and setting.value is not None}
        if limits:
            settings += [Setting(key, value, value) for key, value in NO_LIMIT.items() if key not in limits]
        settings += layer
    return settings


def config_path(name: str) -> Path:
    named = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    if name in named:
        return named[name]
    if name and Path(name).is_file():
        return Path(name)
    raise InputError(f"--config {name} is neither a file nor a shipped config. {suggestion(str(name), named)}")


def read_config(path: Path) -> list[Setting]:
    """With each ${...} left as it is."""
    try:
        values = OmegaConf.to_container(OmegaConf.load(path))
        spelt = yaml.load(path.read_text(encoding="utf-8"), yaml.BaseLoader) or {}
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a mapping of options.")
    spellings = flatten(spelt)
    return [Setting(key, value, spellings.get(key, value)) for key, value in flatten(values).items()]


def flatten(config: Mapping[Any, Any]) -> dict[str, Any]:
    """Dotted keys, two levels deep: what lies deeper is one option's value."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if key in SECTIONS and isinstance(value, Mapping):
            flat |= {f"{key}.{name}": option for name, option in value.items()}
        elif key not in SECTIONS or value:
            flat[str(key)] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flatten`."""
    config: dict[str, Any] = {}
    for key, value in flat.items():
        section, dot, name = key.partition(".")
        if dot:
            config.setdefault(section, {})[name] = value
        else:
            config[key] = value
    return config


def _read_flags(args: Sequence[str]) -> Iterator[Setting]:
    """`--key value` and `--key=value`. A flag with no value is a switch that is on."""
    words = [{"-c": "--config", "-h": "--help"}.get(word, word) for word in args]
    while words:
        word = words.pop(0)
        if not word.startswith("--"):
            raise InputError(f"{word!r} follows no option. Put quotes around a value that holds spaces.")
        key, equals, text = word[2:].partition("=")
        if not equals:
            text = words.pop(0) if words and not words[0].startswith("--") else "true"
        value = None if text == "null" else text
        yield Setting(key, value, value, flag=True)


def interpolate(value: Any, context: Mapping[str, Any]) -> Any:
    """`value` with each ${key} replaced from `context`. Raises OmegaConf's errors."""
    if "${" not in str(value):
        return value
    config = OmegaConf.create(nested({key: _if_valid(option) for key, option in context.items()}))
    config.wanted = value
    result = config.wanted
    return OmegaConf.to_container(result, resolve=True) if OmegaConf.is_config(result) else result


def _if_valid(value: Any) -> Any:
    """A name such as "${" is no interpolation, and must not spoil the others."""
    try:
        OmegaConf.create({"value": value})
    except OmegaConfBaseException:
        return None
    return value


def escaped(value: Any) -> Any:
    """Plain data in which OmegaConf finds nothing to interpolate."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if isinstance(value, str):
        return value.replace("${", "\\${")
    return value
