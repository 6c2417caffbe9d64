BEGIN TRANSACTION;
CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, message_id INTEGER NOT NULL UNIQUE);
INSERT INTO "changes" VALUES(1,1);
INSERT INTO "changes" VALUES(2,2);
INSERT INTO "changes" VALUES(3,3);
CREATE TABLE chats (
        id TEXT PRIMARY KEY,
        title TEXT NOT NULL,
        title_is_final INTEGER NOT NULL DEFAULT 0,
        updated_at REAL NOT NULL
    , is_pinned INTEGER NOT NULL DEFAULT 0, is_deleted INTEGER NOT NULL DEFAULT 0, options TEXT NOT NULL DEFAULT '{}');
INSERT INTO "chats" VALUES('0123456789abcdef0123456789abcdef','Gate',1,103.0,1,0,'{"system_prompt":"Be brief","sampling":{"temperature":0.5,"top_k":20,"top_p":0.9,"min_p":0.1,"repetition_penalty":1.1,"presence_penalty":0.2,"seed":7},"max_tokens":50,"thinking":true,"model":"/models/otter.gguf","collections":["/documents"]}');
CREATE TABLE drafts (chat_id TEXT PRIMARY KEY, stack TEXT NOT NULL);
INSERT INTO "drafts" VALUES('0123456789abcdef0123456789abcdef','[{"text":"And on Sundays?","editing":{"id":1,"chat_id":"0123456789abcdef0123456789abcdef","parent_id":null,"role":"user","text":"When does the gate open?","status":"complete","created_at":100.0,"material":{"attachments":[{"key":"k1","path":"/documents/gate.pdf"}],"sources":[{"text":"At 06:40","path":"/documents/gate.pdf","page":2}],"searched_keys":["k1"],"notices":["gate.pdf was searched."]}},"attachments":[{"key":"k1","path":"/documents/gate.pdf"}]}]');
CREATE TABLE files (
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        key TEXT NOT NULL,
        content TEXT NOT NULL,
        PRIMARY KEY (chat_id, key)
    );
INSERT INTO "files" VALUES('0123456789abcdef0123456789abcdef','k1','{"sections":[{"text":"At 06:40","page":2,"heading":"Hours"}],"notice":"Page 3 has no text."}');
CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        parent_id INTEGER REFERENCES messages,
        chosen INTEGER NOT NULL, -- among siblings, the highest is the one shown
        role TEXT NOT NULL,
        text TEXT NOT NULL,
        status TEXT NOT NULL,
        created_at REAL NOT NULL,
        model TEXT,
        error TEXT,
        dropped_messages INTEGER,
        tokens_per_second REAL,
        first_token_seconds REAL,
        reused_tokens INTEGER
    , reasoning TEXT NOT NULL DEFAULT '', reasoning_seconds REAL NOT NULL DEFAULT 0, context_used INTEGER, context_length INTEGER, remedy TEXT, material TEXT);
INSERT INTO "messages" VALUES(1,'0123456789abcdef0123456789abcdef',NULL,1,'user','When does the gate open?','complete',100.0,NULL,NULL,NULL,NULL,NULL,NULL,'',0.0,NULL,NULL,NULL,'{"attachments":[{"key":"k1","path":"/documents/gate.pdf"}],"sources":[{"text":"At 06:40","path":"/documents/gate.pdf","page":2}],"searched_keys":["k1"],"notices":["gate.pdf was searched."]}');
INSERT INTO "messages" VALUES(2,'0123456789abcdef0123456789abcdef',1,3,'assistant','At 06:40 [1]','out_of_room',101.0,'otter',NULL,4,41.5,0.25,12,'Look it up.',1.5,300,4096,NULL,NULL);
INSERT INTO "messages" VALUES(3,'0123456789abcdef0123456789abcdef',1,2,'assistant','','failed',102.0,NULL,'The context is full.',NULL,NULL,NULL,NULL,'',0.0,NULL,NULL,'load_options',NULL);
CREATE TABLE presets (name TEXT PRIMARY KEY, options TEXT NOT NULL, is_default INTEGER NOT NULL);
INSERT INTO "presets" VALUES('Brief','{"system_prompt":"Be brief"}',1);
CREATE INDEX messages_by_chat ON messages (chat_id, chosen);
CREATE INDEX messages_by_parent ON messages (parent_id);
CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
        INSERT INTO changes (message_id) VALUES (new.id);
    END;
CREATE TRIGGER message_changed AFTER UPDATE OF text ON messages BEGIN
        DELETE FROM changes WHERE message_id = new.id;
        INSERT INTO changes (message_id) VALUES (new.id);
    END;
CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
        DELETE FROM changes WHERE message_id = old.id;
        INSERT INTO changes (message_id) VALUES (old.id);
    END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('changes',3);
INSERT INTO "sqlite_sequence" VALUES('messages',3);
COMMIT;
PRAGMA user_version = 2;
