"""Read a file of settings as people save it."""

import codecs
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.errors import UserError


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a UTF-8 or UTF-16 file, with or without a byte-order mark, and with any line ends."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from error
    try:
        if not isinstance(yaml.compose(text), yaml.MappingNode):
            raise UserError(f"{path} holds no settings. Write them as lines of `key: value`.")
        # Unlike PyYAML's loader, OmegaConf's reads 1e-4 as a number and refuses a key given twice.
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text)))
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise UserError(f"{path}{place} is not valid YAML: {error.problem}. Indent with spaces.") from error
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from error
