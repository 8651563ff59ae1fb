package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.LoadContext;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.core.ReactiveAdapter;
import org.springframework.util.function.SingletonSupplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxSink;
import reactor.core.publisher.Mono;
import reactor.util.context.Context;

/** One subscription to a cached Mono or Flux. As for Spring, a Flux is cached as a list. */
final class ReactiveRead {
  private final List<GuardedRead> reads;
  private final boolean isFlux;
  private final boolean streams;
  private final Supplier<Publisher<Object>> method;
  private final FluxSink<Object> subscriber;
  private final CompletableFuture<Void> cancelled = new CompletableFuture<>();

  /** Null outside a reactive transaction. */
  private final ReactiveWrites transaction;

  /** Set once the subscriber has had an item straight from the method. */
  private volatile boolean hasStreamed;

  private volatile Throwable streamError;

  private ReactiveRead(
      List<GuardedRead> reads,
      boolean isFlux,
      Supplier<Publisher<Object>> method,
      FluxSink<Object> subscriber) {
    this.reads = reads.stream().map(GuardedRead::again).toList();
    this.isFlux = isFlux;
    this.method = method;
    this.subscriber = subscriber;
    streams = isFlux && !reads.get(0).mayRefreshInBackground();
    transaction = ReactiveWrites.of(subscriber.contextView());
  }

  /** Returns what the method's caller gets. Each subscription reads the caches anew. */
  static Object of(List<GuardedRead> reads, ReactiveAdapter type, CacheOperationInvoker invoker) {
    // To invoke it twice would skip the advice between the cache and the method.
    Supplier<Publisher<Object>> method =
        SingletonSupplier.of(
            () -> {
              try {
                return type.toPublisher(invoker.invoke());
              } catch (ThrowableWrapper thrown) {
                return Mono.error(thrown.getOriginal());
              }
            });
    Flux<Object> items =
        Flux.create(sink -> new ReactiveRead(reads, type.isMultiValue(), method, sink).start());
    return type.fromPublisher(type.isMultiValue() ? items : items.singleOrEmpty());
  }

  private void start() {
    // Like Spring, it caches a whole Flux even if its subscriber takes only a part.
    if (!isFlux) {
      subscriber.onCancel(() -> cancelled.complete(null));
    }
    Runnable read = () -> read(0).whenComplete(this::finish);
    subscriber
        .contextView()
        .<LoadContext>getOrEmpty(LoadContext.class)
        .ifPresentOrElse(outer -> outer.wrap(Runnable::run).execute(read), read);
  }

  /** Each cache's loader is the read of the next, and the last one's is the method. */
  private CompletableFuture<Object> read(int index) {
    if (index == reads.size()) {
      return load();
    }
    return reads.get(index).retrieveReactively(() -> read(index + 1), transaction);
  }

  private CompletableFuture<Object> load() {
    if (cancelled.isDone()) {
      return failedFuture(new CancellationException());
    }
    // The method's own cached reads are nested in this load, in whichever thread they subscribe.
    Context context = Context.of(subscriber.contextView());
    context =
        LoadContext.current().isEmpty()
            ? context
            : context.put(LoadContext.class, LoadContext.current().get());
    Flux<Object> items = Flux.from(method.get()).contextWrite(context);
    if (streams) {
      items = items.doOnNext(this::stream).doOnError(error -> streamError = error);
    }
    CompletableFuture<Object> value =
        (isFlux ? items.collectList().cast(Object.class) : items.singleOrEmpty()).toFuture();
    cancelled.thenRun(() -> value.cancel(true));
    return value;
  }

  private void stream(Object item) {
    hasStreamed = true;
    subscriber.next(item);
  }

  private void finish(Object value, Throwable failure) {
    // A refresh that failed gives the old list, which cannot follow a part of the new one.
    Throwable error = failure == null && hasStreamed ? streamError : failure;
    if (subscriber.isCancelled()) {
      return;
    }
    if (error != null) {
      subscriber.error(GuardedRead.unwrap(error));
      return;
    }
    if (isFlux && !hasStreamed && value instanceof Iterable<?> items) {
      items.forEach(subscriber::next);
    } else if (!hasStreamed && value != null) {
      subscriber.next(value);
    }
    subscriber.complete();
  }
}
