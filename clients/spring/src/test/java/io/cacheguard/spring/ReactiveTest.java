package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.r2dbc.spi.ConnectionFactories;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.reactivestreams.Publisher;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.r2dbc.connection.R2dbcTransactionManager;
import org.springframework.transaction.reactive.TransactionalOperator;
import org.springframework.transaction.support.DefaultTransactionDefinition;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;

class ReactiveTest extends Shared {
  private static final R2dbcTransactionManager MANAGER =
      new R2dbcTransactionManager(ConnectionFactories.get("r2dbc:h2:mem:///reactive"));

  private static Object find(Object inDatabase) {
    return CATALOGUE.findReactively("7", Mono.justOrEmpty(inDatabase)).block();
  }

  private static List<String> list(Flux<String> query) {
    return CATALOGUE.list("7", query).collectList().block();
  }

  private static void reactiveTransaction(boolean commit, Supplier<Publisher<?>> body) {
    TransactionalOperator.create(MANAGER)
        .execute(
            transaction -> {
              if (!commit) {
                transaction.setRollbackOnly();
              }
              return Flux.from(body.get());
            })
        .blockLast();
  }

  @Test
  void aFluxStreamsToItsOwnSubscriberAndIsLoadedOnceForAll() {
    Sinks.Many<String> rows = Sinks.many().unicast().onBackpressureBuffer();
    List<String> seen = new CopyOnWriteArrayList<>();
    CATALOGUE.list("7", rows.asFlux()).subscribe(seen::add);
    rows.tryEmitNext("teapot");
    until(() -> seen.size() == 1);
    var waiter = Support.inThread(() -> list(Flux.just("not asked")));
    untilWaiting(1);
    rows.tryEmitNext("cup");
    rows.tryEmitComplete();

    assertEquals(List.of("teapot", "cup"), waiter.join());
    assertEquals(List.of("teapot", "cup"), seen);
  }

  @Test
  void aFailedRefreshNeverMixesTheOldListWithTheNew() {
    REDIS.send("CG.POLICY SET shop: STALE 1h BACKOFF 1ms");
    list(Flux.just("old"));
    drain();
    REDIS.send("CG.DEL shop:pages::7 SOFT");
    Flux<String> broken =
        Flux.just("new").concatWith(Mono.error(new DataAccessResourceFailureException("")));
    assertThrows(DataAccessResourceFailureException.class, () -> list(broken));
    assertEquals(List.of("old"), list(broken.skip(1)));
    REDIS.send("CG.SET shop:pages::7 ends-the-backoff");
  }

  @Test
  void aVetoIsNotCachedAndAnEmptyMonoIs() {
    assertEquals("draft", find("draft"));
    assertNull(find(null));
    assertNull(find("not asked"));
  }

  @Test
  void theMethodHasItsSubscribersContext() {
    Mono<Object> query = Mono.deferContextual(context -> Mono.just(context.get("tenant")));
    assertEquals(
        "acme",
        CATALOGUE.findReactively("7", query).contextWrite(c -> c.put("tenant", "acme")).block());
  }

  @Test
  void eachSubscriptionReadsAnew() {
    var queries = new AtomicInteger();
    Mono<Object> read = CATALOGUE.findReactively("7", Mono.fromSupplier(queries::incrementAndGet));
    assertEquals(List.of(1, 1), List.of(read.block(), read.block()));
    CATALOGUE.delete("7");
    assertEquals(2, read.block());
  }

  @Test
  void aCancelledMonoStopsItsQueryAndFreesTheKey() {
    var running = new AtomicBoolean();
    Mono<Object> query =
        Mono.never().doOnSubscribe(s -> running.set(true)).doOnCancel(() -> running.set(false));
    var subscription = CATALOGUE.findReactively("7", query).subscribe();
    until(running::get);
    subscription.dispose();
    until(() -> !running.get());
    assertEquals("teapot", find("teapot"));
  }

  @Test
  void aReadInAnotherThreadIsStillNested() {
    REDIS.send("CG.POLICY SET shop: MAXLOADS 1");
    Flux<String> parts =
        CATALOGUE.findMono("7", Mono.just("old")).subscribeOn(Schedulers.parallel()).flux();
    assertEquals(List.of("old"), list(parts));
    CATALOGUE.invalidate("product:7", () -> {});
    assertEquals(List.of("new"), list(Flux.just("new")));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void whatAReactiveTransactionLoadsIsStoredOnlyAfterItsCommit(boolean commit) {
    reactiveTransaction(
        commit,
        () ->
            CATALOGUE
                .findReactively("7", Mono.just("own"))
                .doOnNext(row -> assertEquals(0, REDIS.number("DBSIZE"))));
    assertEquals(commit ? "own" : "other", find("other"));
  }

  @ParameterizedTest
  @CsvSource({
    "evict,true",
    "evict,false",
    "put,true",
    "put,false",
    "all,true",
    "all,false",
    "first,true"
  })
  void aWriteInAReactiveTransactionTakesEffectAtTheCommit(String write, boolean commit) {
    read("7", "old");
    Supplier<Publisher<?>> change =
        switch (write) {
          case "evict" -> () -> CATALOGUE.deleteReactively("7");
          case "first" -> () -> CATALOGUE.deleteFirstReactively("7");
          case "put" -> () -> CATALOGUE.saveReactively("7", "new");
          default -> CATALOGUE::deleteAllReactively;
        };
    reactiveTransaction(
        commit,
        () ->
            Flux.from(change.get())
                .then(Mono.fromRunnable(() -> assertEquals("old", othersRead("7", "old"))))
                .then(CATALOGUE.findReactively("7", Mono.just("new")))
                .doOnNext(own -> assertEquals("new", own))
                .doOnNext(own -> assertEquals("old", othersRead("7", "not asked"))));
    assertEquals(commit ? "new" : "old", read("7", write.equals("put") ? "not asked" : "new"));
  }

  @Test
  void readOnlyReactiveTransactionsHaveOneLoader() {
    var readOnly = new DefaultTransactionDefinition();
    readOnly.setReadOnly(true);
    var transactions = TransactionalOperator.create(MANAGER, readOnly);
    Sinks.One<Object> row = Sinks.one();
    var first = transactions.transactional(CATALOGUE.findReactively("7", row.asMono())).toFuture();
    until(() -> row.currentSubscriberCount() == 1);
    var second =
        transactions.transactional(CATALOGUE.findReactively("7", Mono.just("asked"))).toFuture();
    untilWaiting(1);
    row.tryEmitValue("teapot");
    assertEquals(List.of("teapot", "teapot"), List.of(first.join(), second.join()));
  }

  @Test
  void aReactiveWriteOutsideATransactionTakesEffectAtOnce() {
    CATALOGUE.saveReactively("7", "teapot").block();
    assertEquals("teapot", find("not asked"));
    CATALOGUE.deleteReactively("7").block();
    assertEquals("kettle", find("kettle"));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aMethodNeverSeesAnotherRequestsThreadLocals(boolean inTransaction) {
    List<ThreadLocal<String>> locals = List.of(new ThreadLocal<>(), new InheritableThreadLocal<>());
    Mono<Object> query =
        Mono.fromRunnable(
            () ->
                locals.forEach(
                    tenant -> {
                      assertNull(tenant.get());
                      tenant.set("left behind");
                    }));
    for (int call = 0; call < 100; call++) {
      Mono<Object> read = CATALOGUE.findReactively("request" + call, query);
      if (inTransaction) {
        reactiveTransaction(false, () -> read);
      } else {
        read.block();
      }
    }
  }
}
