"""The loop of a read: ask for the keys, load those that fall to this reader, wait for the rest."""

from time import monotonic
from typing import TYPE_CHECKING, Any

from ._codecs import MISSING, decode
from ._context import GuardContext
from ._errors import (
    CacheGuardError,
    DeadlineError,
    LoadFailedError,
    RecursiveLoadError,
    RejectedError,
    is_unavailable,
    refuses_writes,
)
from ._fallback import Fallback
from ._loading import Loading
from ._protocol import Command, Reply, parse, token_of
from ._runtime import waiting_for_others
from ._sender import Sender
from ._state import Load, Read, Round, current_load, enclosing_loads, running_load
from ._waiting import Waiting

if TYPE_CHECKING:
    from ._tracking import Tracking

# While another reader deletes a value that does not decode. After a second, this one does.
_DECODE_PAUSE = 0.02
_MAX_DECODE_PAUSES = 50
_OUTCOMES = {b"hit": "hits", b"null": "nulls"}


class Reading:
    def __init__(
        self,
        context: GuardContext,
        sender: Sender,
        tracking: "Tracking | None",
    ) -> None:
        self._context, self._sender, self._tracking = context, sender, tracking
        self.waiting = Waiting(context)
        self._loading = Loading(context, sender, self.waiting)
        self._fallback = Fallback(context, self._loading)

    def _find_outer_loads(self, read: Read, keys: list[str]) -> None:
        for load in enclosing_loads(running_load.get()):
            read.parent = read.parent or load
            if load.context is self._context:
                read.outer = read.outer or load
                if own := [key for key in keys if key in load.keys]:
                    raise RecursiveLoadError(own[0])
        if read.parent:
            # Whatever the answer: the outer value may be built from a rejection or a failure.
            given = (tag for key in keys for tag in read.tags.get(key, ()))
            read.parent.learned_tags.update(dict.fromkeys(given))

    async def read(self, read: Read, keys: list[str], sent: list[Any] | None = None) -> None:
        """Leaves every key in `read.found`, or raises. `sent` has CG.READ's replies, if it went."""
        self._find_outer_loads(read, keys)
        try:
            todo = Round()
            if sent:
                replies = dict(zip(keys, map(parse, sent), strict=True))
            else:
                replies = await self._read_only(read, keys)
            failed = {key for key in replies if not self._note(read, todo, key, replies[key])}
            if missing := [key for key in keys if key not in read.found and key not in failed]:
                await self._read_in_turn(read, missing, todo.offline)
            if read.error:
                raise read.error
        except DeadlineError:
            self._context.count("deadlines")
            raise

    async def load_alone(self, read: Read, key: str) -> None:
        self._find_outer_loads(read, [key])
        load = Load(self._context, read, [key], Round(), nested=True)
        await self._loading.run(load)
        if load.failure:
            raise load.failure
        read.answer(key, load.values[key], load.reply(key))
        self._context.count("fallbacks")

    async def look_up(
        self, read: Read, keys: list[str], sent: dict[str, Reply | Exception] | None
    ) -> dict[str, Reply | Exception]:
        read.parent = current_load()
        replies = sent or await self._read_only(read, keys)
        for key, value in read.found.items():
            replies[key] = Reply(b"null" if value is None else b"hit", value)
        for key, reply in replies.items():
            if key in read.found or isinstance(reply, Exception):
                continue
            if reply.status == b"null" or reply.value is not None:
                read.answer(key, reply.value, reply)
                self._context.count(_OUTCOMES.get(reply.status, "stale"))
        return {key: replies[key] for key in keys}

    async def _read_only(self, read: Read, keys: list[str]) -> dict[str, Reply | Exception]:
        """Puts local hits in `read.found`, and gives the answers of CG.READ for the other keys."""
        replies: dict[str, Reply | Exception] = {}
        missing: list[str] = []
        if self._tracking and not (read.parent or read.caller):
            unsigned = [key for key in keys if not read.signatures.get(key)]
            for key in unsigned:
                if (value := self._tracking.level.take(key, read.codec)) is not MISSING:
                    read.found[key] = value
            if missing := [key for key in unsigned if key not in read.found]:
                replies.update(await self._tracking.read(missing, read.timeout))
        if left := [key for key in keys if key not in read.found and key not in replies]:
            commands = [read.command("CG.READ", self._context.name(key), key) for key in left]
            raw = await self._send(read, commands, replica=not read.parent)
            untracked = [key for key in missing if key not in replies]
            replies.update(zip(left, map(parse, raw), strict=True))
            if self._tracking and untracked:
                self._tracking.note_untracked({key: replies[key] for key in untracked})
        return replies

    async def _send(self, read: Read, commands: list[Command], **how: bool) -> list[Any]:
        return await self._sender.read(commands, read.deadline, read.timeout, **how)

    async def _read_in_turn(self, read: Read, keys: list[str], offline: list[str]) -> None:
        # The turn comes before any token. A sibling that has the turn may need this key.
        turn = read.outer.turn if read.outer else None
        if turn and not await turn.acquire(read.time_left()):
            raise DeadlineError
        try:
            await self._read_missing(read, keys, Round(offline=offline))
        finally:
            if turn:
                turn.release()

    async def _read_missing(self, read: Read, keys: list[str], todo: Round) -> None:
        try:
            while True:
                known = {*read.found, *todo.tokens, *todo.offline}
                await self._ask(read, todo, [key for key in keys if key not in known])
                loaded = await self._use_tokens(read, todo)
                if todo.offline:
                    await self._fallback.read(read, todo.offline)
                if read.error or all(key in read.found for key in keys):
                    return
                busy, todo = {} if loaded else todo.busy, Round()
                # Only now, with no token in hand: two pages could each hold what the other needs.
                if busy:
                    key, pause = next(iter(busy.items()))
                    reply = await self._wait(read, key, pause, todo)
                    if reply and not self._note(read, todo, key, reply):
                        return
                elif not loaded:
                    await self._context.sleep(min(_DECODE_PAUSE, read.time_left()))
        finally:
            await self._hand_back(todo)

    async def _wait(self, read: Read, key: str, pause: float, todo: Round) -> Reply | None:
        settings = self._context.settings
        try:
            with waiting_for_others(settings) as check:
                if check:
                    check()
                reply = await self.waiting.wait(read, key, pause, todo)
        except DeadlineError:
            if monotonic() - read.arrived >= settings.longest_wait:
                raise
            reply = None
        if (waited := monotonic() - read.arrived) < settings.longest_wait:
            # The timeout starts anew, and still finds a server that has gone silent.
            read.extension = waited
        return reply

    async def _ask(self, read: Read, todo: Round, keys: list[str]) -> None:
        """Sends CG.GET for the keys so that all the tokens share one place."""
        if not todo.tokens:
            await self._get(read, todo, keys[:1])
            keys = keys[1:]
        anchored = bool(todo.tokens)
        await self._get(read, todo, keys)
        if not anchored and todo.tokens:
            # Each further token took a place of its own, and the busy keys may have lacked one.
            extra, busy, todo.busy = list(todo.tokens)[1:], list(todo.busy), {}
            releases = [("CG.RELEASE", self._context.name(key), todo.tokens[key]) for key in extra]
            await self._send(read, releases, first=True)
            for key in extra:
                del todo.tokens[key]
                todo.refreshable.pop(key, None)
            await self._get(read, todo, extra + busy)
        if todo.spoiled:
            await self._ask(read, todo, await self._delete_spoiled(read, todo))

    async def _get(self, read: Read, todo: Round, keys: list[str]) -> None:
        if not keys:
            return
        commands = []
        for key in keys:
            options = ["REFRESH"] if key in read.undecodable else []
            commands.append(read.get(self._context.name(key), key, todo.anchor, *options))
        replies = await self._send(read, commands, first=bool(todo.tokens or read.outer))
        for key, reply in zip(keys, replies, strict=True):
            self._note(read, todo, key, parse(reply))

    def _note(self, read: Read, todo: Round, key: str, reply: Reply | Exception) -> bool:
        """Files one reply under what is to be done about it. Tells whether the key can go on."""
        error: Exception | None = None
        match reply:
            case Exception():
                error = self._note_error(read, todo, key, reply)
            case Reply(status=b"hit" | b"stale" | b"null" | b"refresh"):
                error = self._note_value(read, todo, key, reply)
            case Reply(status=b"ask"):
                if reply.value is not None:
                    read.old[key] = reply
            case Reply(status=b"load"):
                todo.tokens[key] = reply.detail
            case Reply(status=b"busy"):
                todo.busy[key] = int(reply.detail) / 1000
                read.undecodable.pop(key, None)
                read.old.pop(key, None)
            case Reply(status=b"reject"):
                read.found[key] = RejectedError(key, reply.detail.decode())
                self._context.count("rejected")
            case Reply(status=b"failed"):
                error = LoadFailedError(key, int(reply.detail) / 1000)
                self._context.count("failed")
            case _:
                error = CacheGuardError(f"unknown reply for {key!r}: {reply!r}")
        read.error = read.error or error
        return error is None

    def _note_error(self, read: Read, todo: Round, key: str, error: Exception) -> Exception | None:
        down = self._context.settings.fallback_loads and is_unavailable(error)
        if not down and not refuses_writes(error):
            return error
        old = read.old.pop(key, None)
        if old:
            try:
                read.answer(key, decode(read.codec, old.value), old)
            except Exception:
                old = None
        if old:
            self._context.count("stale")
        else:
            todo.offline.append(key)
        return None

    def _note_value(self, read: Read, todo: Round, key: str, reply: Reply) -> Exception | None:
        token = token_of(reply)
        try:
            value = decode(read.codec, reply.value)
        except Exception as error:
            if key in read.deleted:
                self._sender.release({self._context.name(key): token} if token else {})
                return error
            read.undecodable[key] = read.undecodable.get(key, 0) + 1
            # The lease of a refresh picks the one reader that deletes the value.
            if token or read.undecodable[key] > _MAX_DECODE_PAUSES:
                todo.spoiled[key] = token
                self._context.count("decode_errors")
                self._context.report(error)
            return None
        if token and key in read.undecodable:
            # This reader forced the refresh, but another has replaced the value already.
            self._sender.release({self._context.name(key): token})
        elif token:
            todo.tokens[key], todo.refreshable[key] = token, (value, reply)
            return None
        read.answer(key, value, reply)
        self._context.count(_OUTCOMES.get(reply.status, "stale"))
        return None

    async def _delete_spoiled(self, read: Read, todo: Round) -> list[str]:
        keys = list(todo.spoiled)
        await self._send(read, [("CG.DEL", self._context.name(key)) for key in keys], first=True)
        if self._tracking:
            self._tracking.level.drop_names(map(self._tracking.level.encode_key, keys))
        releases = [("CG.RELEASE", *pair) for pair in self._named(todo.spoiled).items()]
        await self._send(read, releases, first=True)
        todo.spoiled = {}
        for key in keys:
            read.deleted.add(key)
            del read.undecodable[key]
        return keys

    async def _use_tokens(self, read: Read, todo: Round) -> bool:
        """Loads or refreshes the keys that have tokens. Tells whether the reader waited for it."""
        if not todo.tokens:
            return False
        only_refresh = todo.tokens.keys() <= todo.refreshable.keys()
        in_time = monotonic() < read.deadline
        # A nested refresh uses the outer load's place, so it must end before that load does.
        in_background = self._context.settings.background_refresh and not read.parent
        if only_refresh and (in_background or not in_time):
            self._serve_old(read, todo)
            if in_time:
                await self._loading.refresh(read, todo)
            await self._hand_back(todo)
            return False
        read.time_left()
        load = Load(self._context, read, list(todo.tokens), todo, nested=True)
        if only_refresh:
            self._context.count("refreshes")
        await self._loading.run(load)
        for key, value in load.values.items():
            read.answer(key, value, load.reply(key))
            self._context.count("loads")
        if failure := load.failure:
            if not isinstance(failure, Exception):
                raise failure
            if not load.passed:
                self._serve_old(read, todo)
            if all(key in read.found for key in load.keys):
                self._context.report(failure)
            else:
                read.error = failure
        return True

    def _serve_old(self, read: Read, todo: Round) -> None:
        for key, (value, reply) in todo.refreshable.items():
            if key not in read.found:
                read.answer(key, value, reply)
                self._context.count("stale")

    async def _hand_back(self, todo: Round) -> None:
        """Releases the tokens that no load has taken."""
        self._sender.release(self._named({**todo.tokens, **todo.spoiled}))
        borrowed, todo.tokens, todo.spoiled, todo.borrowed = todo.borrowed, {}, {}, None
        if borrowed:
            await borrowed.connection.close()

    def _named(self, tokens: dict[str, bytes | None]) -> dict[str, bytes]:
        return {self._context.name(key): token for key, token in tokens.items() if token}
