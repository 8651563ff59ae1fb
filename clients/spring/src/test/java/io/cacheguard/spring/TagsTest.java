package io.cacheguard.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;

@Tag("short")
class TagsTest extends Shared {
  private static String page(String inDatabase) {
    return CATALOGUE.page("7", () -> "<" + CATALOGUE.findTagged("7", () -> inDatabase) + ">");
  }

  @ParameterizedTest
  @ValueSource(strings = {"product:7", "word:teapot"})
  void aTagDropsItsValueAndWhatWasBuiltFromIt(String tag) {
    assertEquals("<red teapot>", page("red teapot"));
    CATALOGUE.invalidate("product:8", () -> {});
    assertEquals("<red teapot>", page("not asked"));
    CATALOGUE.invalidate(tag, () -> {});
    assertEquals("<kettle>", page("kettle"));
  }

  @Test
  void aNullHasTheTagsThatNeedNoResult() {
    assertEquals("<null>", page(null));
    CATALOGUE.invalidate("product:7", () -> {});
    assertEquals("<kettle>", page("kettle"));
  }

  @Test
  void aValueMadeOfAnExceptionHasTheTagsOfTheReadThatThrew() {
    Supplier<String> absent = () -> Optional.<String>empty().orElseThrow();
    CATALOGUE.page(
        "7",
        () ->
            assertThrows(RuntimeException.class, () -> CATALOGUE.findTagged("7", absent))
                .toString());
    CATALOGUE.invalidate("product:7", () -> {});
    assertEquals("<kettle>", page("kettle"));
  }

  @Test
  void aPutAndAMonoHaveTags() {
    CATALOGUE.saveTagged("7", "teapot");
    assertEquals("cup", CATALOGUE.findMono("8", Mono.just("cup")).block());
    drain();
    APPLICATION.getBean(CacheWrites.class).invalidateTags("product:7", "product:8");
    assertNull(PRODUCTS.get("7"));
    assertNull(PRODUCTS.get("8"));
  }

  @Test
  void nothingIsInvalidatedUntilTheMethodHasSucceeded() {
    CATALOGUE.saveTagged("7", "teapot");
    Runnable failing = () -> Optional.empty().orElseThrow();
    assertThrows(RuntimeException.class, () -> CATALOGUE.invalidate("product:7", failing));
    var update = new CompletableFuture<String>();
    var done = CATALOGUE.invalidateLater(update);
    assertNotNull(PRODUCTS.get("7"));
    update.complete("product:7");
    assertEquals("product:7", done.join());
    assertNull(PRODUCTS.get("7"));
  }

  @Test
  void anUnknownVariableIsNamedAndNothingIsStored() {
    CATALOGUE.findMisspelt("7");
    assertTrue(HANDLED_PUTS.get(0).getMessage().contains("#misspelt"));
    assertNull(PRODUCTS.get("7"));
  }
}
