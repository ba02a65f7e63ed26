"""Run every benchmark behind one page of measured results, each in a process of its own."""

import os
import subprocess
import sys

import harness

PAGES = {
    "performance": (
        "fit.py",
        "race.py",
        "streaming_race.py --seconds 20",
        "loss.py",
        "trading_step.py",
        "solve.py",
        "top_paths.py",
        "planner.py",
        "growth.py",
        "growth_problems.py",
        "growth_networks.py",
    ),
    "routes": ("routes.py", "gaps.py", "finetune.py", "units.py"),
    "grid": ("grid.py",),
    "battery": ("battery.py", "battery_faults.py", "battery_transfer.py"),
    "trading": ("trading.py",),
    "collect": ("collect.py --forms deterministic", "collect.py --forms stochastic --depths 1 2 3"),
    "streaming": (
        "streaming.py",
        "streaming.py --config vpn-streaming --benchmarks abrbench-3g",
        "streaming_race.py --seconds 40 --plot docs/images/streaming-race.png",
    ),
    "problems": ("problems.py", "growth_problems.py"),
    "network": (
        "network.py --parts oass untrained lightgbm sparse",
        "partial_rewards.py --drivers usual",
        "network_scale.py",
        "growth_networks.py",
    ),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("page", choices=PAGES)
    options = parser.parse_args()
    for line in PAGES[options.page]:
        print(f"\n$ {line}", flush=True)
        script, *arguments = line.split()
        command = [sys.executable, harness.HERE / script, *arguments, "--peers", options.peers.absolute()]
        subprocess.run(command, cwd=harness.HERE.parent, env=os.environ | harness.ONE_THREAD, check=True)


if __name__ == "__main__":
    main()
