"""`ray start` for a private head, with what no option of Ray's offers. It is run by its path.

Its first argument is the user's home, and the rest are Ray's.
"""

import sys
from importlib.metadata import distribution
from typing import Any


def main() -> None:
    home = sys.argv.pop(1)
    # Without gRPC, Ray starts no Ray Client server, and its agent collects no metrics.
    sys.modules["grpc"] = None  # type: ignore[assignment]
    from ray._private import services

    start_process = services.start_ray_process

    def start(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == "raylet":
            # One worker starts ahead, in place of one for each core, since a search may need no more.
            command = [*command, "--num_prestart_python_workers=1"]
            # Trials get the real home back, with its caches and credentials.
            options["env_updates"] = (options.get("env_updates") or {}) | {"HOME": home}
        return start_process(command, process_type, **options)

    def skip_api_server(*arguments: Any, **options: Any) -> tuple[str, None]:
        """Without a dashboard, that process would only gather usage statistics."""
        return "", None

    vars(services).update(start_ray_process=start, start_api_server=skip_api_server)
    distribution("ray").entry_points["ray"].load()()


if __name__ == "__main__":
    main()
