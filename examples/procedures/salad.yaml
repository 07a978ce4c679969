# Three steps in any order, then one that needs them all.
version: 1
name: Salad
steps:
  - {id: cucumber, change: chop cucumber, after: []}
  - {id: tomato, change: chop tomato, after: []}
  - {id: onion, change: chop onion, after: []}
  - change: mix salad
    after: [cucumber, tomato, onion]
