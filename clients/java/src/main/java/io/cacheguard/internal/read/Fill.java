package io.cacheguard.internal.read;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.protocol.View;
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
public record Fill(
    String key,
    byte[] value,
    Duration ttl,
    boolean shortLived,
    View view,
    String fence,
    List<ByteBuffer> tags) {

  /** Returns the command but for its tags, which must come last. */
  Command command(Grant grant) {
    byte[] name = grant.ticket().key;
    Command fill =
        value == null
            ? new Command("CG.FILLNULL", name).add(grant.token())
            : new Command("CG.FILL", name).add(grant.token()).add(value);
    if (shortLived) {
      fill.option("PX", ttl != null && ttl.compareTo(Reply.SHORT_LIFE) < 0 ? ttl : Reply.SHORT_LIFE)
          .option("JITTER", "0");
    } else {
      fill.option("PX", ttl);
    }
    return fill.withAge(view.ageAt(grant.ticket().arrived)).option("FENCE", fence);
  }
}
