"""Trades a web identity token for an S3 server's keys, again whenever those are about to expire."""

from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import AssumeRoleWithWebIdentityProvider, CredentialResolver

from kiwi_model.backup.credentials import Credentials

_NAME = "kiwi-store"


def session_for(
    credentials: Credentials, config: Config, region: str | None, verify: str | None
) -> boto3.Session:
    """With a web identity it has no other source of keys, not even if the role is refused."""
    if not credentials.uses_web_identity:
        return boto3.Session()
    session = botocore.session.Session()

    def sts_client(service: str, **unsigned: Config) -> Any:
        return session.create_client(
            service,
            # Servers other than AWS have STS at their own address, and the token is for them.
            endpoint_url=credentials.sts_endpoint_url or credentials.endpoint_url,
            region_name=region,
            verify=verify,
            config=config.merge(unsigned["config"]),
        )

    profile = {
        "role_arn": credentials.role_arn,
        "role_session_name": _NAME,
        "web_identity_token_file": credentials.web_identity_token_file,
    }
    provider = AssumeRoleWithWebIdentityProvider(
        lambda: {"profiles": {_NAME: profile}}, sts_client, _NAME, disable_env_vars=True
    )
    session.register_component("credential_provider", CredentialResolver([provider]))
    return boto3.Session(botocore_session=session)
