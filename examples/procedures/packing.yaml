# Bench work: when the last step is done, the next round begins.
version: 1
name: Pack a towel
repeat: true
steps:
  - open box
  - fold towel
  - id: pack
    change: put towel
    title: Put the towel in the box
  - close box
