import { Paperclip } from "lucide-react";
import { useState } from "react";
import type { FilePart } from "../../client/index.ts";
import { api } from "../login.ts";
import { Link, Picture } from "../markdown/elements.tsx";

export function FileView({ file }: { file: FilePart }) {
  const { id, mediaType, url, name } = file;
  return (
    <p className="file">
      {id ? (
        <Stored key={id} file={file} />
      ) : mediaType.startsWith("image/") ? (
        <Picture url={url} name={name} />
      ) : (
        <Link url={url}>
          <Paperclip className="inline-icon" /> {name ?? mediaType}
        </Link>
      )}
    </p>
  );
}

/** Its link leads to our own host, so showing it as a picture tells nobody anything. */
function Stored({ file }: { file: FilePart }) {
  const { mediaType, name, size } = file;
  const url = api.fileUrl(file);
  const [failedUrl, setFailedUrl] = useState<string>();
  const isPicture = mediaType.startsWith("image/") && failedUrl !== url;
  return (
    <a className={isPicture ? "picture" : "attachment"} href={url} target="_blank" rel="noreferrer">
      {isPicture ? (
        <img src={url} alt={name ?? "Image"} loading="lazy" onError={() => setFailedUrl(url)} />
      ) : (
        <>
          <Paperclip /> <bdi>{name ?? mediaType}</bdi>
          {size !== undefined && <small>{sizeInWords(size)}</small>}
        </>
      )}
    </a>
  );
}

function sizeInWords(bytes: number): string {
  if (bytes < 1000) return `${bytes} B`;
  const [amount, unit] = bytes < 999_500 ? [bytes / 1e3, "kB"] : [bytes / 1e6, "MB"];
  return `${amount.toLocaleString(undefined, { maximumSignificantDigits: 3 })} ${unit}`;
}
