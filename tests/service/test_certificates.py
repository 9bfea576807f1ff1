from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import PrivateFormat

from kiwi_model.refusal import Refusal
from tests.support.certificates import Issued

AUTHORITY = Issued()
GOOD = Issued(AUTHORITY, "*.shop.svc")
LEGACY = PrivateFormat.TraditionalOpenSSL
RSA = Issued(AUTHORITY, key=rsa.generate_private_key(65537, 2048))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: f"Bag Attributes\n  friendlyName: café\n{text}\n\n".encode(),
        lambda text: text.replace("\n", " \n  ").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_as_people_save_them(saved):
    files = {"chain": GOOD.pem, "key": GOOD.key, "authority": AUTHORITY.pem}
    checked = GOOD.checked(**{name: saved(text) for name, text in files.items()})
    assert checked.model_dump(include=set(files)) == files


def test_one_file_may_hold_all_and_its_key_is_not_passed_on():
    both = GOOD.key + GOOD.pem
    checked = GOOD.checked(chain=both, key=both, authority=AUTHORITY.key + AUTHORITY.pem)
    assert (checked.chain, checked.key, checked.authority) == (GOOD.pem, GOOD.key, AUTHORITY.pem)
    assert GOOD.key.splitlines()[1] not in repr(checked)


def test_other_usual_forms():
    assert RSA.checked(key=RSA.key_as(LEGACY)).chain == RSA.pem
    assert AUTHORITY.checked(authority=AUTHORITY.pem).chain == AUTHORITY.pem
    middle = Issued(AUTHORITY, is_authority=True)
    leaf = Issued(middle)
    for authority in (AUTHORITY.pem, middle.pem, ""):
        assert leaf.checked(chain=leaf.pem + middle.pem, authority=authority).authority == authority


@pytest.mark.parametrize(
    ("issued", "changes", "found"),
    [
        (Issued(AUTHORITY, days=(-9, -1)), {}, "one that expired on 20"),
        (Issued(AUTHORITY, days=(1, 9)), {}, "not valid before 20"),
        (GOOD, {"key": AUTHORITY.key}, "a key that belongs to another certificate"),
        (GOOD, {"key": RSA.key}, "a key that belongs to another certificate"),
        (GOOD, {"key": GOOD.key_as(PrivateFormat.PKCS8, b"x")}, "needs a passphrase"),
        (GOOD, {"key": GOOD.key_as(LEGACY, b"x")}, "needs a passphrase"),
        (GOOD, {"key": GOOD.key.replace("\nM", "\nX", 1)}, "or is damaged"),
        (Issued(AUTHORITY, key=rsa.generate_private_key(65537, 1024)), {}, "KEY_TOO_SMALL"),
        (GOOD, {"key": ""}, "the key is missing"),
        (GOOD, {"key": GOOD.pem}, "the key is not in PEM form"),
        (GOOD, {"chain": GOOD.pem[:300]}, "the certificate is not in PEM form"),
        (GOOD, {"chain": GOOD.pem.replace("\nM", "\nX", 1)}, "the certificate is damaged"),
        (GOOD, {"chain": GOOD.pem * 100}, "the certificate has over 32 KiB"),
        (GOOD, {"authority": Issued().pem}, "trusts the given authority refuses"),
        (GOOD, {"client_authority": ""}, "the clients' authority is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_one_is_refused_with_its_cause(issued, changes, found):
    with pytest.raises(Refusal, match=found) as refusal:
        issued.checked(**changes)
    assert refusal.value.reason == "CertificateInvalid"


def test_names():
    assert GOOD.checked().has_name("orders.shop.svc")
    assert not GOOD.checked().has_name("orders.other.svc")


def test_the_last_tenth_of_its_life_is_warned_of():
    certificate, now = Issued(AUTHORITY, days=(-10, 90)).checked(), datetime.now(UTC)
    assert certificate.warning(now + timedelta(days=79)) is None
    assert "expires on" in certificate.warning(now + timedelta(days=81)).found
    assert "expired on" in certificate.warning(now + timedelta(days=91)).found
