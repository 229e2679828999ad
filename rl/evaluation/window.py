"""A window that shows an evaluation as it is played."""

import importlib.util
import os
from typing import Any

from PIL import Image

from rl.errors import UserError, missing_extra
from rl.evaluation.viewing import Viewer, enlarged_size

# SDL falls back to these where there is no screen, and says nothing.
_BLIND_DRIVERS = ("offscreen", "dummy", "evdev")


class WindowClosed(Exception):
    """The user closed the window, or pressed Escape in it."""


class Window(Viewer):
    """Shows frames at the env's rate. It opens at the first, but refuses at once where it could not."""

    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        if not importlib.util.find_spec("pygame"):
            raise missing_extra("--watch", "watch")
        import pygame

        if not hasattr(pygame, "Window"):  # The original pygame has the same module name as pygame-ce.
            raise UserError('--watch needs pygame-ce 2.5.2 or newer. Run: pip uninstall pygame; pip install ".[watch]"')
        remedy = "Run it on a desktop or through ssh -X, or write a file with --video."
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UserError(f"--watch finds no screen ({error}). {remedy}") from error
        driver = pygame.display.get_driver()
        pygame.display.quit()  # Envs that draw with pygame start and stop it as they are made.
        if driver in _BLIND_DRIVERS and driver != os.environ.get("SDL_VIDEODRIVER"):
            raise UserError(f"--watch finds no screen. {remedy}")
        self._title, self._clock = title, pygame.time.Clock()
        self._window: Any = None

    def add(self, frame: Image.Image, fps: float) -> None:
        import pygame

        if not self._window:
            pygame.display.init()
            self._window = pygame.Window(self._title, enlarged_size(frame), resizable=True)
        for event in pygame.event.get():
            is_escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
            if is_escape or event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                raise WindowClosed
        image, surface = pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"), self._window.get_surface()
        place = image.get_rect().fit(surface.get_rect())
        surface.fill("black")
        surface.blit(pygame.transform.scale(image, place.size), place)
        self._clock.tick(fps)
        self._window.flip()

    def close(self) -> None:
        import pygame

        if self._window:
            self._window.destroy()
        pygame.display.quit()
