"""Who may call the API: logins with their lockout, tokens, the API key and permissions."""

import secrets

from tests.support.rest.envelopes import WARNING, Reply, failure, refusal, success

KEY = "mk_s3cr3t-api-key"
USER, PASSWORD = "ada", "s3cr3t api password"
_TRIES = 5
_LOCKED = (
    "Your account has been locked due to repeated unsuccessful login attempts. "
    "Try again after 4 minutes."
)
_EXPIRED = "Your session has timed out. Please log in again!"


class Accounts:
    def __init__(self, *, has_keys):
        self.tokens = {}
        """Whether each is still valid."""
        self.wrong_passwords = 0
        self.is_manager = True
        self.denied = set()
        """The permissions that the user and the key lack."""
        self._has_keys = has_keys

    def lock(self):
        self.wrong_passwords = _TRIES

    def end_lockout(self):
        self.wrong_passwords = 0

    def log_in(self, fields):
        if fields["userName"] != USER or not fields["deviceId"]:
            raise refusal("Invalid grants!", data=None)
        self.wrong_passwords += fields["password"] != PASSWORD
        if (left := _TRIES - self.wrong_passwords) <= 0:
            raise refusal(_LOCKED, data=None)
        if fields["password"] != PASSWORD:
            raise refusal(f"The session will be locked after {left} invalid attempts.", data=None)
        self.wrong_passwords = 0
        self.tokens[token := secrets.token_hex()] = True
        return success({"token": {"accessToken": token, "refreshToken": "r", "expiresIn": 5400}})

    def authorise(self, headers, permission):
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if self.tokens.get(token) is False:
            raise Reply(419, failure(_EXPIRED, WARNING, 419))
        if token not in self.tokens and not (self._has_keys and headers["X-ApiKey"] == KEY):
            raise Reply(401, failure("Invalid grants!", WARNING, 401))
        if token and not self.is_manager:
            raise Reply(403, failure("You are not authorized for this operation!", WARNING, 403))
        if permission in self.denied:
            raise Reply(403, "")
