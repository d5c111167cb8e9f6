#!/usr/bin/env bash
# Functional ultrasound in 2D. Every 8 seconds, a 4-second stimulus raises the blood power in one branch by 50%.
# Its running correlation with each voxel is overlaid on the angiogram.
# Displays in a window, unless the arguments specify the downstream elements:
#   ./run pipelines/activation.sh identity eos-after=40 ! pngenc ! multifilesink location=activation-%02d.png
exec gst-launch-1.0 -q sonotestsrc ensemble-size=128 ensemble-period=0.4 blood-speed=2 cache=20 \
  activation=50 activation-start=4 activation-duration=4 ! queue max-size-buffers=2 \
  ! sonoreorder ! sonodas ! sonosvd ! sonopowerdoppler ! tee name=power \
  power. ! queue ! sonorender colormap=gray gain=-6 scale=true ! layers.sink_0 \
  power. ! queue ! sonoactivation mode=correlation stimulus=4:8 stimulus-period=8 power-threshold=11 \
  ! sonorender colormap=hot threshold=0.55 colorbar=true ! layers.sink_1 \
  compositor name=layers background=black ! videoconvert ! "${@:-autovideosink}"
