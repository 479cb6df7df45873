"""RTSP URLs, which may hold passwords."""

from urllib.parse import quote, urlsplit

from link_core.errors import InputError


def checked_url(url: str, username: str | None = None, password: str | None = None) -> tuple[str, str]:
    """The RTSP URL to open, and a name for it that holds no secret."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("rtsp", "rtsps"):
        raise InputError("only rtsp:// and rtsps:// URLs are supported")
    ambiguous = InputError(
        "the RTSP URL is ambiguous: percent-encode @, #, ? and / in it, or use the username and password settings"
    )
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise ambiguous from None
    if "#" in rest or rest.count("@") != parts.netloc.count("@") or rest.count("@") > 1 or not parts.hostname:
        raise ambiguous
    login, _, host = parts.netloc.rpartition("@")
    if username is not None or password is not None:
        if login:
            raise InputError("give the camera's login in the URL or in the settings, not both")
        login = f"{quote(username or '', safe='')}:{quote(password or '', safe='')}"
    netloc = f"{login.replace('+', '%2B')}@{host}" if login else host
    return parts._replace(netloc=netloc).geturl(), f"{parts.scheme}://{host}"  # a path may hold a password too
