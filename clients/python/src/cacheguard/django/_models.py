"""The hook that invalidates a row's keys and tags when it is saved or deleted."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from django.core.cache import DEFAULT_CACHE_ALIAS
from django.db.models import Model, signals

from .._keys import Template
from ._decorator import backend

M = TypeVar("M", bound=type[Model])
# A row's keys, and its tags.
_Names = tuple[set[str], set[str]]


def invalidates(
    *keys: str, tags: Iterable[str] = (), cache: str = DEFAULT_CACHE_ALIAS
) -> Callable[[M], M]:
    """Decorates a model. Keys and tags are `str.format` templates of a row's attributes.

    Saving or deleting a row invalidates them, after the commit, as they were and as they are now.
    A key that the row did not have before is also admitted to its allow-list.
    """
    if isinstance(tags, str):
        raise TypeError(f"give a list of tags, not the one string {tags!r}")
    tags = list(tags)
    if not (keys or tags) or not all(isinstance(each, str) for each in (*keys, *tags)):
        raise TypeError('give templates: @invalidates("product:{pk}", tags=["catalogue"])')
    hook = _Hook(keys, tags, cache)

    def decorate(model: M) -> M:
        if not (isinstance(model, type) and issubclass(model, Model)):
            raise TypeError(f"@invalidates decorates a model, not {model!r}")
        for name in sorted(hook.attributes):
            if not hasattr(model, name):
                raise ValueError(f"a template names {name!r}, which {model.__name__} does not have")

        def connect_subclass(sender: type[Model], **_: object) -> None:
            if issubclass(sender, model):
                hook.connect(sender)

        # Each class by itself: a receiver for all senders would slow down every model's deletes.
        hook.connect(model)
        signals.class_prepared.connect(connect_subclass, weak=False)
        return model

    return decorate


class _Hook:
    def __init__(self, keys: Sequence[str], tags: Sequence[str], cache: str) -> None:
        self._keys = [Template(key, is_key=True) for key in keys]
        self._tags = [Template(tag, is_key=False) for tag in tags]
        self._cache = cache
        self.attributes = {name for each in (*self._keys, *self._tags) for name in each.names}
        # Where a row carries its old names from one signal to the next.
        self._slot = f"_cacheguard_names_{id(self)}"

    def connect(self, model: type[Model]) -> None:
        signals.pre_save.connect(self._before_save, model, weak=False)
        signals.post_save.connect(self._after_save, model, weak=False)
        signals.pre_delete.connect(self._before_delete, model, weak=False)
        signals.post_delete.connect(self._after_delete, model, weak=False)
        for subclass in model.__subclasses__():
            self.connect(subclass)

    def _names(self, row: Model) -> _Names:
        values = {name: getattr(row, name) for name in self.attributes}
        keys = {key.fill(values) for key in self._keys}
        return keys, {tag.fill(values) for tag in self._tags}

    def _stored_names(self, row: Model, using: str) -> _Names | None:
        """From the database, if names can change: the instance may be changed or out of date."""
        if row.pk is None or self.attributes <= {"pk", row._meta.pk.attname}:
            return None
        stored = type(row)._base_manager.using(using).filter(pk=row.pk).first()
        return self._names(stored) if stored else None

    def _before_save(self, instance: Model, using: str, **_: object) -> None:
        # A bad setting must stop the write, not follow it.
        backend(self._cache)
        vars(instance)[self._slot] = self._stored_names(instance, using)

    def _after_save(self, instance: Model, created: bool, using: str, **_: Any) -> None:
        # After `row.shelf = F("shelf") + 1`, only the database knows the new names.
        computed = any(hasattr(getattr(instance, a), "resolve_expression") for a in self.attributes)
        keys, tags = (computed and self._stored_names(instance, using)) or self._names(instance)
        old_keys, old_tags = vars(instance).pop(self._slot, None) or (keys, tags)
        new_keys = keys if created else keys - old_keys
        backend(self._cache)._row_changed(keys | old_keys, new_keys, tags | old_tags, using)

    def _before_delete(self, instance: Model, using: str, **_: object) -> None:
        vars(instance)[self._slot] = self._stored_names(instance, using) or self._names(instance)

    def _after_delete(self, instance: Model, using: str, **_: object) -> None:
        keys, tags = vars(instance).pop(self._slot, None) or self._names(instance)
        backend(self._cache)._row_changed(keys, (), tags, using)
