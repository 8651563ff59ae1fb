package io.cacheguard.spring;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import org.reactivestreams.Publisher;
import org.springframework.core.ReactiveAdapter;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/**
 * One call of a reactive method that puts or evicts. Spring does not show the cache its subscriber,
 * so this notes the subscriber's transaction.
 */
final class ReactiveWriter {
  private final List<Consumer<ReactiveWrites>> beforeTheCall = new CopyOnWriteArrayList<>();
  private volatile ReactiveWrites transaction;

  /** Returns what the method's caller gets. */
  Object watch(ReactiveAdapter type, Object result) {
    Publisher<Object> items = type.toPublisher(result);
    return type.fromPublisher(
        type.isMultiValue()
            ? Flux.deferContextual(subscriber -> subscribed(subscriber, items))
            : Mono.deferContextual(subscriber -> Mono.from(subscribed(subscriber, items))));
  }

  /** Leaves a change for the commit, as {@link ReactiveWrites#add} does, if there will be one. */
  boolean defer(GuardedCache cache, String redisKey, Runnable write, Runnable ifUnsure) {
    ReactiveWrites open = transaction;
    return open != null && open.add(cache, redisKey, write, ifUnsure);
  }

  /** Makes an eviction again after the commit, though nobody may have subscribed yet. */
  void repeatAfterCommit(GuardedCache cache, String redisKey, Runnable eviction) {
    beforeTheCall.add(open -> open.add(cache, redisKey, eviction, eviction));
  }

  private Publisher<Object> subscribed(ContextView subscriber, Publisher<Object> items) {
    ReactiveWrites open = ReactiveWrites.of(subscriber);
    transaction = open;
    if (open != null) {
      beforeTheCall.forEach(eviction -> eviction.accept(open));
    }
    return items;
  }
}
