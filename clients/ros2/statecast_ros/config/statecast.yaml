# Copy this file, and pass the copy as params_file. Its values override the launch arguments.
/**:
  ros__parameters:
    # images: [/head/image_raw, /wrist/image_raw/compressed]
    # streams: [head, wrist]
    # watches: [open drawer, ~/cup.change]
    # server: workstation.local:50051
    compressed: false
    rate: 4.0
    token_file: ""
    certificate: ""
    insecure: false
