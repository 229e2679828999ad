"""The code that runs round a user's Gymnasium env. Async workers import it, so it never imports torch."""
