services:
  batchfit:
    image: batchfit:rocm
    build: {args: {DEVICE: rocm}}
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GID:?set it to the group id of /dev/kfd}"]
