package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static io.cacheguard.spring.Support.until;
import static java.util.concurrent.TimeUnit.MINUTES;
import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.Id;
import jakarta.servlet.ServletRequestListener;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Snapshots, sessions and the connection pool of a real database. */
class DatabaseTest extends Shared {
  private static final int POOL_SIZE = 10;
  private static final DataSource POOL = APPLICATION.getBean(DataSource.class);
  private static final JdbcTemplate DATABASE = new JdbcTemplate(POOL);
  private static EntityManagerFactory sessions;

  private final AtomicInteger queries = new AtomicInteger();

  @Entity(name = "product")
  static class Product {
    @Id int id;
    String name;
  }

  @BeforeAll
  static void createTable() {
    DATABASE.execute("CREATE TABLE product (id INT PRIMARY KEY, name VARCHAR(20))");
    DATABASE.update("INSERT INTO product VALUES (7, 'old')");
    var factory = new LocalContainerEntityManagerFactoryBean();
    factory.setDataSource(POOL);
    factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
    factory.setManagedTypes(PersistenceManagedTypes.of(Product.class.getName()));
    factory.afterPropertiesSet();
    sessions = factory.getObject();
  }

  @AfterAll
  static void dropTable() {
    sessions.close();
    DATABASE.execute("DROP TABLE product");
  }

  @BeforeEach
  void resetRow() {
    rename("old");
  }

  private static String name() {
    return DATABASE.queryForObject("SELECT name FROM product", String.class);
  }

  private static String rename(String name) {
    DATABASE.update("UPDATE product SET name = ?", name);
    return name;
  }

  private String cachedName() {
    return CATALOGUE.findTagged(
        "7",
        () -> {
          queries.incrementAndGet();
          return name();
        });
  }

  private static void anotherRenames(String eviction) {
    Runnable update =
        () -> {
          rename("new");
          switch (eviction) {
            case "key" -> CATALOGUE.delete("7");
            case "all" -> CATALOGUE.deleteAll();
            default -> CATALOGUE.invalidate("product:7", () -> {});
          }
        };
    CompletableFuture.runAsync(() -> transaction(true, update)).join();
  }

  /** Does what a servlet container and Spring's open-in-view do around a request. */
  private static void inRequest(Consumer<EntityManager> request) {
    var listener = APPLICATION.getBean(ServletRequestListener.class);
    listener.requestInitialized(null);
    try (EntityManager session = sessions.createEntityManager()) {
      TransactionSynchronizationManager.bindResource(sessions, new EntityManagerHolder(session));
      request.accept(session);
    } finally {
      TransactionSynchronizationManager.unbindResource(sessions);
      listener.requestDestroyed(null);
    }
  }

  /** Starts readers that each take a connection, and read once they all have one. */
  private static List<CompletableFuture<String>> holdThePool(
      String holder, CountDownLatch ready, Supplier<String> read) {
    Supplier<String> reader =
        () -> {
          var result = new CompletableFuture<String>();
          Runnable body =
              () -> {
                ready.countDown();
                until(() -> ready.getCount() == 0);
                result.complete(read.get());
              };
          switch (holder) {
            case "read-only" -> readOnly(body);
            case "writing" -> transaction(true, body);
            default ->
                inRequest(
                    session -> {
                      session.find(Product.class, 7);
                      body.run();
                    });
          }
          return result.join();
        };
    return Stream.generate(() -> inThread(reader)).limit(POOL_SIZE).toList();
  }

  @ParameterizedTest
  @CsvSource({
    "key,true,true", "all,true,true", "tag,true,true", "key,true,false",
    "key,false,true", "all,false,true", "tag,false,true", "all,false,false"
  })
  void whatAnOldSnapshotLoadsIsNotStored(
      String eviction, boolean readOnly, boolean managerIsABean) {
    Consumer<TransactionTemplate> settings =
        template -> {
          template.setIsolationLevel(TransactionDefinition.ISOLATION_REPEATABLE_READ);
          template.setReadOnly(readOnly);
          if (!managerIsABean) {
            template.setTransactionManager(new DataSourceTransactionManager(POOL));
          }
        };
    transaction(
        settings,
        true,
        () -> {
          name();
          anotherRenames(eviction);
          untilEarlierChangesAreOld();
          assertEquals("old", cachedName());
        });
    drain();
    assertEquals("new", cachedName());
  }

  @ParameterizedTest
  @ValueSource(strings = {"key", "all"})
  void anEntityThatTheRequestReadEarlierIsNotStored(String eviction) {
    inRequest(
        session -> {
          session.find(Product.class, 7);
          anotherRenames(eviction);
          untilEarlierChangesAreOld();
          Supplier<String> query = () -> session.find(Product.class, 7).name;
          assertEquals("old", CATALOGUE.findTagged("7", query));
          readOnly(() -> assertEquals("old", CATALOGUE.findTagged("7", query)));
        });
    assertEquals("new", cachedName());
  }

  @Test
  void nobodyElseSeesARowThatIsRolledBack() {
    transaction(
        false,
        () -> {
          rename("uncommitted");
          assertEquals("uncommitted", cachedName());
          assertEquals("old", inThread(this::cachedName).join());
        });
    assertEquals("old", cachedName());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aPutThatIsOvertakenDoesNotWin(boolean insideTheTransaction) {
    Runnable overtake =
        () -> inThread(() -> CATALOGUE.saveAfter("7", () -> rename("newer"))).join();
    if (insideTheTransaction) {
      transaction(
          true,
          () -> {
            // The put of a later commit can reach Redis before this transaction's own.
            CATALOGUE.save("7", "older");
            untilEarlierChangesAreOld();
            overtake.run();
          });
    } else {
      CATALOGUE.saveAfter(
          "7",
          () -> {
            transaction(true, () -> rename("older"));
            untilEarlierChangesAreOld();
            overtake.run();
            return "older";
          });
    }
    assertEquals("newer", cachedName());
  }

  @ParameterizedTest
  @ValueSource(strings = {"read-only", "writing", "open-in-view"})
  void readersThatHoldThePoolDoNotWaitForALoaderThatNeedsIt(String holder) throws Exception {
    var ready = new CountDownLatch(POOL_SIZE + 1);
    var holders = holdThePool(holder, ready, () -> read("7", "own"));
    until(() -> ready.getCount() == 1);
    var loader = inThread(this::cachedName);
    until(() -> queries.get() == 1);
    ready.countDown();

    assertEquals("old", loader.get(1, MINUTES));
    holders.forEach(CompletableFuture::join);
  }

  @Test
  void readersThatHoldThePoolStopWaitingWhenAnotherLoadNeedsIt() {
    String token = REDIS.send("CG.GET shop:products::busy").split(" ")[2];
    var holders =
        holdThePool("read-only", new CountDownLatch(POOL_SIZE), () -> read("busy", "own"));
    untilWaiting(1);

    assertEquals("old", cachedName());

    holders.forEach(read -> assertEquals("own", read.join()));
    REDIS.send("CG.RELEASE shop:products::busy " + token);
  }

  @ParameterizedTest
  @ValueSource(strings = {"read-only", "open-in-view"})
  void readersWaitForALoaderThatHasItsConnection(String holder) {
    Supplier<String> query =
        () -> {
          untilWaiting(POOL_SIZE - 1);
          return "query " + queries.incrementAndGet();
        };
    holdThePool(holder, new CountDownLatch(POOL_SIZE), () -> CATALOGUE.findPublished("7", query))
        .forEach(read -> assertEquals("query 1", read.join()));
  }

  @Test
  void aWaitThatReachesItsLimitEndsAndIsNotTriedAgain() {
    var waits = new ConnectionWaits(Duration.ofMillis(1));
    readOnly(
        () -> {
          until(waits.limitForThisThread()::isCompletedExceptionally);
          until(
              () ->
                  waits
                      .limitForThisThread()
                      .thenApply(done -> true)
                      .exceptionally(late -> false)
                      .join());
        });
  }
}
