package io.cacheguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Invalidates every value with one of these tags when the method has succeeded: once its future has
 * completed, if it returns one, and after the commit, if it runs in a transaction.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface InvalidateTags {
  /** SpEL expressions, as for {@link CacheTags}. */
  String[] value();

  /** Makes the values stale and not missing, where their policy has a {@code STALE} window. */
  boolean soft() default false;
}
