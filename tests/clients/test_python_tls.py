from pathlib import Path

import pytest

from statecast_client.tls import TlsPolicy

CERTIFICATE_PATH = Path("server.pem")


@pytest.mark.parametrize(
    ("host", "certificate_path", "insecure", "uses_tls", "allows_token"),
    [
        ("127.0.0.1", None, False, False, True),
        ("::1", None, False, False, True),
        ("localhost", None, True, False, True),
        ("127.0.0.1", CERTIFICATE_PATH, False, True, True),
        ("robot.invalid", None, False, True, True),
        ("robot.invalid", None, True, False, False),
        ("robot.invalid", CERTIFICATE_PATH, True, False, False),
    ],
)
def test_token_requires_tls_or_loopback(host, certificate_path, insecure, uses_tls, allows_token):
    policy = TlsPolicy(host, certificate_path, insecure)
    assert (policy.uses_tls, policy.allows_token) == (uses_tls, allows_token)


def test_host_name_is_checked_with_the_default_authorities():
    policy = TlsPolicy("robot.invalid", None, insecure=False)
    assert policy.create_ssl_context().check_hostname
    assert policy.create_grpc_config().options == []
