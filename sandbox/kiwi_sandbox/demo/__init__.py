"""`kiwi-sandbox demo`: `story` adopts a `sample`, reshards it under writes, and checks it."""
