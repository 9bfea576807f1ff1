"""One set of credentials, for our client and for kopf's."""

import kopf
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

from kiwi_model.refusal import Refusal
from kiwi_operator.reasons import StartupReason


async def load_configuration(kubeconfig: str | None) -> Configuration:
    """Never falls back to `~/.kube/config`: an operator acts on whatever cluster it reaches."""
    # No limit on connections: each watch keeps one, and the Lease must never wait for one.
    configuration = Configuration(
        connection_pool_maxsize=0, client_session_kwargs={"trust_env": False}
    )
    try:
        if kubeconfig:
            await config.load_kube_config(  # type: ignore[no-untyped-call]
                kubeconfig, client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        # A YAML error quotes the file, which holds credentials.
        found = "a file that is not YAML" if isinstance(error, yaml.YAMLError) else str(error)
        raise Refusal(
            StartupReason.NO_CREDENTIALS,
            expected=f"a kubeconfig at {kubeconfig}" if kubeconfig else "a pod's service account",
            found=found.rstrip("."),
            next_step="Outside a cluster, set KUBECONFIG or pass --kubeconfig.",
        ) from None
    return configuration


async def connection_info(configuration: Configuration) -> kopf.ConnectionInfo:
    """kopf's own login prefers a pod's service account to a kubeconfig that was asked for."""
    header = await configuration.get_api_key_with_prefix("BearerToken")
    scheme, _, token = (header or "").rpartition(" ")
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
    )
