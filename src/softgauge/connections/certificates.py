"""Self-signed certificates for OPC UA and HTTPS, and reading a user's, whatever their files are called."""

import datetime as dt
import os
import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_private_key,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from softgauge.core.errors import UserError

Loaded = TypeVar("Loaded")

_VALID = dt.timedelta(days=3650)
"""A certificate that ran out, or renewed itself, would cut off an unattended service."""
_BACKDATED = dt.timedelta(days=365)
"""A controller's clock is often far behind."""


def make_certificate(
    certificate: Path, private_key: Path, name: str = "softgauge", hosts: Sequence[str] = ()
) -> None:
    """Make a self-signed certificate and its key, unless either file is there.

    With `hosts` it is for a web server under those names, and otherwise for an OPC UA application.
    """
    if certificate.exists() or private_key.exists():
        return
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    public_key = key.public_key()
    now = dt.datetime.now(dt.UTC)
    subject = x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, "softgauge"),
            x509.NameAttribute(NameOID.COMMON_NAME, name),
        ]
    )
    names = list(map(_host_name, hosts))
    if not hosts:
        computer = _host_name(socket.gethostname())
        names = [x509.UniformResourceIdentifier(f"urn:{computer.value}:{name}"), computer]
    # OPC UA Part 6, 6.2.2: a self-signed certificate has keyCertSign, but is no CA.
    uses = x509.KeyUsage(
        digital_signature=True,
        content_commitment=not hosts,
        key_encipherment=True,
        data_encipherment=not hosts,
        key_agreement=False,
        key_cert_sign=not hosts,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    roles = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
    signed = (
        x509.CertificateBuilder(subject, subject, public_key, x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + _VALID)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(uses, critical=True)
        .add_extension(roles, critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public_key), critical=False)
        .sign(key, hashes.SHA256())
    )
    try:
        with open(private_key, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        encoding = Encoding.PEM if certificate.suffix == ".pem" else Encoding.DER
        certificate.write_bytes(signed.public_bytes(encoding))
    except OSError as error:
        raise UserError(
            f"Cannot write {error.filename}: {error.strerror}.",
            "Set `.certificate=` and `.private_key=` elsewhere.",
        ) from None


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def read_certificate(path: Path) -> x509.Certificate:
    """The certificate in a PEM or DER file."""
    return _read(path, "a certificate", x509.load_pem_x509_certificate, x509.load_der_x509_certificate)


def read_key(path: Path) -> PrivateKeyTypes:
    """The private key in a PEM or DER file."""
    return _read(path, "a private key without a password", load_pem_private_key, load_der_private_key, None)


def _read(
    path: Path, what: str, pem: Callable[..., Loaded], der: Callable[..., Loaded], *password: None
) -> Loaded:
    try:
        content = path.read_bytes()
        return (pem if b"-----BEGIN" in content else der)(content, *password)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except (ValueError, TypeError):
        raise UserError(f"{path} is not {what}.", "Give one in PEM or DER form.") from None


def fingerprint(path: Path) -> str:
    """The SHA-256 of the certificate in that file, in hexadecimal."""
    return read_certificate(path).fingerprint(hashes.SHA256()).hex()


def application_uri(path: Path) -> str:
    """The URI in an OPC UA certificate. Servers turn away a client that gives any other."""
    for extension in read_certificate(path).extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier):
                return uri
    raise UserError(f"{path} names no application URI.", "Give an OPC UA application certificate.")
