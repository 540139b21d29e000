"""Where S3 requests go. Arrow finds a profile's credentials by itself, but not its endpoint.

The order is that of the AWS tools: the variable for S3, the general variable, the profile's `services`
section, the profile itself.
"""

import configparser
import os
from collections.abc import Mapping
from pathlib import Path

from subfit_io.errors import DataError


def endpoint_and_region() -> tuple[str | None, str]:
    """No endpoint means Amazon's own."""
    env = os.environ
    config = _sections(env.get("AWS_CONFIG_FILE", "~/.aws/config"))
    credentials = _sections(env.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    name = env.get("AWS_PROFILE") or env.get("AWS_DEFAULT_PROFILE") or "default"
    sections = [config.get(f"profile {name}"), credentials.get(name)]
    if name == "default":
        sections.insert(0, config.get(name))
    elif sections == [None, None]:
        raise DataError(f"The AWS profile {name!r} is in neither AWS file. Add it, or unset AWS_PROFILE.")
    profile = {key: value for section in sections for key, value in (section or {}).items()}
    s3 = _nested(config.get(f"services {profile.get('services')}", {}).get("s3", ""))
    endpoint = (
        env.get("AWS_ENDPOINT_URL_S3")
        or env.get("AWS_ENDPOINT_URL")
        or s3.get("endpoint_url")
        or profile.get("endpoint_url")
    )
    ignored = env.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or profile.get("ignore_configured_endpoint_urls")
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
    return None if str(ignored).lower() == "true" else endpoint, region


def _sections(file: str) -> dict[str, Mapping[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(Path(file).expanduser(), encoding="utf-8")
    except (configparser.Error, UnicodeError):  # whose message could quote a secret key
        raise DataError(f"The AWS file {file} is not in the INI format. Mend it.") from None
    return {" ".join(name.replace('"', "").split()): parser[name] for name in parser.sections()}


def _nested(block: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in block.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}
