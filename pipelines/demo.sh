#!/usr/bin/env bash
# Writes an image from each vessel pipeline to directory $1, then plays the 2D pipeline if there is a display.
set -euo pipefail
script_directory=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
mkdir -p -- "${1:-.}"
CDPATH='' cd -- "${1:-.}/" # the slash keeps "-" a directory name

for name in vessels-2d vessels-3d; do
  "$script_directory/$name.sh" pngenc snapshot=true ! filesink location=$name.png
  echo "Wrote $PWD/$name.png"
done

[[ ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]] || exit 0
duration_seconds=20
echo "Playing in a window for $duration_seconds seconds; close it to stop sooner"
status=0
output=$(LC_ALL=C timeout --foreground $duration_seconds "$script_directory/vessels-2d.sh" \
  autovideosink sync=false 2>&1) || status=$?
# GStreamer reports a closed window as an error. Exit status 124 means that the timeout expired.
if ((status != 0 && status != 124)) && [[ $output != *"window was closed"* && $output != *"Quit requested"* ]]; then
  echo "$output" >&2
  exit "$status"
fi
