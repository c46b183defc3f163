"""Google's Pub/Sub emulator. It keeps everything in memory, so a restart empties it."""

import os
import shutil
import signal
from pathlib import Path

from .binaries import MissingServer
from .server import Server

_SDK_FOLDERS = ("/usr/lib/google-cloud-sdk", "/usr/share/google-cloud-sdk", "/opt/google-cloud-sdk")


class PubSub(Server):
    """Set $PUBSUB_EMULATOR_HOST to `host` before any client is made, or the client goes looking for Google."""

    project = "stoker-tests"
    url = f"pubsub://{project}"
    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        super().__init__()
        self._java, self._jar = shutil.which("java"), _find_jar()
        if self._java is None or self._jar is None:
            raise MissingServer(
                "The Pub/Sub emulator is not installed. It needs Java, and Google's package "
                "google-cloud-cli-pubsub-emulator or the path of its jar in $PUBSUB_EMULATOR_JAR."
            )

    @property
    def host(self) -> str:
        return f"127.0.0.1:{self.port}"

    def _prepare(self) -> None:
        """It needs no files."""

    def _command(self) -> list[str | Path]:
        self._write("log", "")  # so that an earlier start is not taken for this one
        return [self._java, "-XX:+UseSerialGC", "-jar", self._jar, "--host=127.0.0.1", f"--port={self.port}"]

    def _is_ready(self) -> bool:
        return "Server started" in self.log()


def _find_jar() -> Path | None:
    if given := os.environ.get("PUBSUB_EMULATOR_JAR"):
        return Path(given) if Path(given).is_file() else None
    jars = (jar for folder in _SDK_FOLDERS for jar in Path(folder).glob("platform/pubsub-emulator/lib/*.jar"))
    return next(jars, None)
