# Each step follows the one above it, unless `after` says otherwise.
version: 1
name: Make tea
steps:
  - fill kettle
  - switch on kettle
  - change: open cabinet
    title: Get a cup from the cabinet
    after: []
  - change: close cabinet
    optional: true
  - change: fill cup
    title: Pour the water
    after: [switch on kettle, open cabinet]
