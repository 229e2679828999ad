"""Read a file of settings as people save it."""

from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl.errors import UserError


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a file. PyYAML takes UTF-8 and UTF-16, with any line ends."""
    try:
        document = yaml.compose(path.read_bytes())
        if not isinstance(document, yaml.MappingNode):
            raise UserError(f"{path} holds no settings. Write them as lines of `key: value`.")
        with path.open("rb") as file:
            # Unlike PyYAML's loader, OmegaConf's reads 1e-4 as a number and refuses a key given twice.
            return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file)))
    except yaml.reader.ReaderError as error:
        line = path.read_bytes().count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise UserError(f"{path}{place} is not valid YAML: {error.problem}. Indent with spaces.") from error
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from error
