"""`kiwi-sandbox demo`: `story` adopts a `sample`, reshards it under `writers`, and checks it."""
