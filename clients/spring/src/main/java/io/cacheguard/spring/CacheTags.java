package io.cacheguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Gives tags to what a {@code @Cacheable} or {@code @CachePut} method stores. Values that are built
 * from it get them too.
 *
 * <pre>
 * &#64;Cacheable("searches")
 * &#64;CacheTags({"'catalogue'", "#result.!['product:' + id]"})
 * List&lt;Product&gt; search(String text)
 * </pre>
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface CacheTags {
  /**
   * SpEL expressions over the arguments and {@code #result}. Each gives a tag, a collection or
   * array of tags, or null. One that cannot do without {@code #result} is left out for a null.
   */
  String[] value();
}
