"""The claims of a limited token, which is a JWT that the server's token signs with HS256."""

import hashlib
import math
from collections.abc import Mapping
from typing import Annotated

import jwt
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from statecast_streaming.errors import Unauthenticated

MAX_EXPIRY_SECONDS = 2.0**64
CLAIM_FORMATS = {
    "stream": "a stream's name, a non-empty list of names, or an empty string for every stream",
    "scope": "a string of rights with spaces between them",
    "exp": "a number of seconds since 1970, below 2^64",
    "nbf": "a number of seconds since 1970, below 2^64",
    "iat": "a number of seconds since 1970, below 2^64",
}

type _Timestamp = Annotated[float, Field(allow_inf_nan=False, le=MAX_EXPIRY_SECONDS)]


class Claims(BaseModel):
    """What a token grants. `CLAIM_FORMATS` describes each field."""

    model_config = ConfigDict(strict=True)

    stream: str | Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
    scope: str
    exp: _Timestamp = math.inf
    nbf: _Timestamp = 0
    iat: _Timestamp = 0


def encode_claims(claims: Mapping[str, object], secret: str) -> str:
    """Return the signed token."""
    return jwt.encode(dict(claims), _derive_signing_key(secret), "HS256")


def decode_claims(token: str, secret: str) -> Claims:
    """Return the claims of a token that `secret` signed. Raises `Unauthenticated`."""
    try:
        # The times are checked by the caller, once their types and ranges have been validated.
        payload = jwt.decode(
            token,
            _derive_signing_key(secret),
            ["HS256"],
            options={"verify_exp": False, "verify_nbf": False, "verify_iat": False},
        )
        return Claims.model_validate(payload)
    except jwt.InvalidTokenError:
        raise Unauthenticated("the token is not one of this server's") from None
    except ValidationError as error:
        claim = str(error.errors()[0]["loc"][0])
        raise Unauthenticated(f"the token's claim `{claim}` must be {CLAIM_FORMATS[claim]}") from None


def _derive_signing_key(secret: str) -> jwt.Key:
    return jwt.Key.load(hashlib.sha256(secret.encode()).digest(), "HS256")
