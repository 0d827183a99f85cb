"""Makes the environment that runs this use the checkout's package, entry points and command."""

import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    site = Path(sysconfig.get_path("purelib"))
    (site / "tensorlith-checkout.pth").write_text(f"{ROOT / 'python'}\n")

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, points in groups.items():
        lines += [f"[{group}]\n", *(f"{name} = {value}\n" for name, value in points.items())]
    info = site / "tensorlith_checkout-0.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tensorlith-checkout\nVersion: 0\n")
    (info / "entry_points.txt").write_text("".join(lines))

    command = Path(sysconfig.get_path("scripts")) / "tensorlith"
    command.unlink(missing_ok=True)
    command.symlink_to(ROOT / "build/release/tensorlith")


if __name__ == "__main__":
    main()
