"""Makes the server's certificate, and a token for each role."""

import ipaddress
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from link_core.access import CONTROL, HEALTH, VIEW, fingerprint, publish_right
from link_core.errors import InputError
from link_core.limits import check_name

_ROLES = {"server": [HEALTH], "viewer": [VIEW], "control": [CONTROL]}
# From 1970, because an edge that boots with no clock must still accept it.
_VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(2099, 12, 31, tzinfo=UTC)


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,253}", host):
            raise InputError(f"{host[:80]!r} is not a host name or address") from None
        return x509.DNSName(host)


def _certificate(names: list[x509.GeneralName]) -> tuple[bytes, bytes]:
    """Self-signed: clients trust this one certificate and nothing else."""
    key, name = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Semlink")]),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *_VALID)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.touch(0o600)
    partial.write_bytes(content)
    partial.replace(path)


def make_secrets(folder: Path, hosts: list[str], streams: list[str], edge: str) -> list[Path]:
    """Adds what is missing, and returns each role's folder."""
    if edge in _ROLES or not re.fullmatch(r"\w[\w.-]*", edge):
        raise InputError(f"--edge {edge[:80]!r} must be a plain folder name other than {', '.join(_ROLES)}")
    roles = _ROLES | {edge: [publish_right(check_name(stream)) for stream in streams]}
    names = [_subject(host) for host in dict.fromkeys(["localhost", "127.0.0.1", "::1", *hosts])]
    certificate_path, tokens_path = folder / "server/cert.pem", folder / "server/tokens"
    if not certificate_path.exists():
        certificate, key = _certificate(names)
        _write(folder / "server/key.pem", key)
        _write(certificate_path, certificate)
    certificate = certificate_path.read_bytes()
    covered = x509.load_pem_x509_certificate(certificate).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    if missing := [name.value for name in names if name not in covered.value]:
        raise InputError(
            f"{certificate_path} is not for {missing[0]}; delete it, run this again, and hand out the new ca.pem"
        )
    lines = tokens_path.read_text().splitlines() if tokens_path.exists() else []
    for role, rights in roles.items():
        _write(folder / role / "ca.pem", certificate)
        if not (token_path := folder / role / "token").exists():
            _write(token_path, f"{secrets.token_urlsafe(24)}\n".encode())
        lines += [f"{fingerprint(token_path.read_text().strip())} {right}" for right in rights]
    _write(tokens_path, "".join(f"{line}\n" for line in dict.fromkeys(lines)).encode())
    return [folder / role for role in roles]
