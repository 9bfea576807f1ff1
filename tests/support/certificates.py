"""Certificates as an authority would issue them."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from kiwi_model.access.tls import check_certificate

_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


class Issued:
    """With no issuer, it is an authority. `days` are its first and last, counted from now."""

    def __init__(self, issuer=None, *hosts, days=(-1, 90), key=None, is_authority=False):
        self.issuer = issuer
        self.private_key = key or ec.generate_private_key(ec.SECP256R1())
        self.serial = x509.random_serial_number()
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"test {self.serial}")])
        signer, public = issuer or self, self.private_key.public_key()
        is_authority |= issuer is None
        first, last = (datetime.now(UTC) + timedelta(days=one) for one in days)
        builder = x509.CertificateBuilder(signer.name, self.name, public, self.serial, first, last)
        allowed = {"digital_signature"} | ({"key_cert_sign"} if is_authority else set())
        names = [x509.DNSName(one) for one in hosts] + [x509.IPAddress(ip_address("127.0.0.1"))]
        for extension, is_critical in (
            (x509.BasicConstraints(ca=is_authority, path_length=None), True),
            (x509.KeyUsage(**{one: one in allowed for one in _USAGES}), True),
            (x509.SubjectAlternativeName(names), False),
            (x509.SubjectKeyIdentifier.from_public_key(public), False),
            (
                x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.private_key.public_key()),
                False,
            ),
        ):
            builder = builder.add_extension(extension, is_critical)
        signed = builder.sign(signer.private_key, hashes.SHA256())
        self.pem = signed.public_bytes(serialization.Encoding.PEM).decode()
        self.key = self.key_as(serialization.PrivateFormat.PKCS8)

    def key_as(self, form, passphrase=None):
        encryption = serialization.NoEncryption()
        if passphrase:
            encryption = serialization.BestAvailableEncryption(passphrase)
        return self.private_key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()

    @property
    def secret(self):
        """As cert-manager writes it."""
        return {"tls.crt": self.pem, "tls.key": self.key, "ca.crt": self.issuer.pem}

    def checked(self, **changes):
        files = {"chain": self.pem, "key": self.key, "authority": None, "client_authority": None}
        encoded = {
            name: one.encode() if isinstance(one, str) else one
            for name, one in (files | changes).items()
        }
        return check_certificate(**encoded, next_step="Correct it.")

    def write(self, folder, name="tls"):
        (chain := folder / f"{name}.crt").write_text(self.pem)
        (key := folder / f"{name}.key").write_text(self.key)
        return chain, key

    def trusted(self):
        return ssl.create_default_context(cadata=self.pem)


def serial_of(stream):
    return int(stream.getpeercert()["serialNumber"], 16)
