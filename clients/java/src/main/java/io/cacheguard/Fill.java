package io.cacheguard;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;

/**
 * A loaded row, with all that a token needs to store it.
 *
 * @param value null if the row is absent
 * @param ttl null for the policy's
 * @param shortLived whether it may be fresh for a second at most
 * @param fence null, or a tag that can keep the row out and is not stored with it
 */
record Fill(
    String key,
    byte[] value,
    Duration ttl,
    boolean shortLived,
    View view,
    String fence,
    List<ByteBuffer> tags) {

  /** Returns the command for a token that had arrived by that time. */
  Command command(Engine engine, Grant grant, long arrived) {
    Command fill =
        value == null
            ? new Command("CG.FILLNULL", engine.key(key)).add(grant.token())
            : new Command("CG.FILL", engine.key(key)).add(grant.token()).add(value);
    if (shortLived) {
      fill.option("PX", ttl != null && ttl.compareTo(Reply.SHORT_LIFE) < 0 ? ttl : Reply.SHORT_LIFE)
          .option("JITTER", "0");
    } else {
      fill.option("PX", ttl);
    }
    return fill.withAge(view.ageAt(arrived)).option("FENCE", fence).withTags(tags);
  }
}
