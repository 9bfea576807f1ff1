"""The credentials with which a child reaches a backup's URL.

In a pod they are a file beside the API's token, and never anything else. The kubelet brings that
file up to a minute or two after the declaration that names its revision.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from kiwi_model.backup.credentials import Credentials
from kiwi_model.backup.location import Location
from kiwi_model.protocol import Remote, revision_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal

MOUNT_WAIT_SECONDS = 300

_NO_OTHER_SOURCE = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
_MOUNTED = "the declared credentials to be mounted in the pod"


class Pending(Refusal):
    def __init__(self) -> None:
        super().__init__(
            ServiceReason.CREDENTIALS_PENDING,
            expected=_MOUNTED,
            found="that the kubelet has not brought them yet",
            next_step="Wait. That takes a minute or two.",
        )


class Keyring:
    def __init__(self, token_file: Path | None, file_name: str) -> None:
        """With no token, as outside a pod, the usual AWS variables and files are used."""
        self.token_file = token_file
        self._file_name = file_name
        self._awaited: tuple[str, float] | None = None  # a revision, and since when

    @property
    def environment(self) -> dict[str, str]:
        if self.token_file is None:
            return dict(os.environ)
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        return others | _NO_OTHER_SOURCE

    def file_for(self, remote: Remote) -> Path | None:
        """Raises `Pending` while the mount may still catch up, or another `Refusal`.

        That includes a URL with a password in it, which thus reaches no child.
        """
        if Location.parse(remote.url).scheme != "s3" or self.token_file is None:
            return None
        path, revision = self.token_file.with_name(self._file_name), remote.credentials_revision
        if revision:
            self._check_revision(path, self.token_file, revision)
            given = Credentials.read(path)
            if given.access_key_id or given.uses_web_identity:
                return path
        raise Refusal(
            ServiceReason.CREDENTIALS_MISSING,
            expected="a Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            found="one without them" if revision else "none",
            next_step="Name such a Secret in `credentialsSecretRef`, or set `sidecar.webIdentity`.",
        )

    def _check_revision(self, path: Path, token_file: Path, revision: str) -> None:
        with suppress(FileNotFoundError):
            if revision_of(path.read_bytes(), token_file.read_bytes()) == revision:
                if identity := Credentials.read(path).web_identity_token_file:
                    Path(identity).stat()  # only a pod that was made since has it
                self._awaited = None
                return
        now = time.monotonic()
        if self._awaited is None or self._awaited[0] != revision:
            self._awaited = (revision, now)
        if now - self._awaited[1] < MOUNT_WAIT_SECONDS:
            raise Pending
        raise Refusal(
            ServiceReason.CREDENTIALS_MISSING,
            expected=_MOUNTED,
            found=f"other ones, or none, for {MOUNT_WAIT_SECONDS // 60} minutes",
            next_step="Check that the operator runs, and that the kubelet can read the store's "
            "token Secret. `sidecar.webIdentity` works only once the pod has been replaced.",
        )
