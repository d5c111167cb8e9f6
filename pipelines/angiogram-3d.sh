#!/usr/bin/env bash
# Averages a volume's power Doppler over the whole stream, and records one rotation of it as a 6-second video:
#   ./run pipelines/angiogram-3d.sh angiogram.webm [ENSEMBLES]
if [[ ! ${2:-8} =~ ^[1-9][0-9]*$ ]]; then
  echo "$0: ENSEMBLES must be a positive integer, not $2" >&2
  exit 2
fi
# The shell opens the file, since gst-launch-1.0 would parse quotes and backslashes in its name.
exec gst-launch-1.0 -q -e sonotestsrc preset=vessels-3d num-buffers="${2:-8}" ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas x=-3.5:3.5:47 y=-3.5:3.5:47 z=2:9.8:53 ! sonosvd ! sonopowerdoppler ensembles=0 \
  ! sonorender orbit-frames=150 elevation=12 dynamic-range=20 scale=true colorbar=true \
  ! videoconvert ! vp8enc target-bitrate=4000000 deadline=1 ! webmmux \
  ! fdsink fd=3 sync=false 3>"${1:-angiogram.webm}"
