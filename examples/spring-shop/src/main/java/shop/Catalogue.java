package shop;

import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** The database, behind the cache. */
@Service
public class Catalogue {
  /** The price is in cents. */
  public record Product(int id, String name, int price) implements Serializable {}

  private final JdbcClient database;

  Catalogue(JdbcClient database) {
    this.database = database;
  }

  @Cacheable("products")
  public Optional<Product> product(int id) {
    return database
        .sql("SELECT * FROM product WHERE id = ?")
        .param(id)
        .query(Product.class)
        .optional();
  }

  @Cacheable("reviews")
  public List<String> reviews(int id) {
    return database
        .sql("SELECT body FROM review WHERE product = ?")
        .param(id)
        .query(String.class)
        .list();
  }

  @Cacheable("searches")
  public List<Product> search(String text) {
    return database
        .sql("SELECT * FROM product WHERE POSITION(? IN name) > 0 ORDER BY id")
        .param(text)
        .query(Product.class)
        .list();
  }

  /** The product goes before its page, or a page could be built anew from the old product. */
  @Transactional
  @Caching(
      evict = {
        @CacheEvict(
            cacheNames = {"products", "pages"},
            key = "#id"),
        @CacheEvict(cacheNames = "searches", allEntries = true)
      })
  public boolean setPrice(int id, int price) {
    return database.sql("UPDATE product SET price = ? WHERE id = ?").params(price, id).update() > 0;
  }
}
