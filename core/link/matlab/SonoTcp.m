classdef SonoTcp < handle
    % Sends a scanner's data to sonoscannersrc over TCP, in plain MATLAB: nothing to compile, on any system.
    %
    %   link = SonoTcp('tcp://192.168.1.20:5600', description);
    %   ok = link.push(samples, sequence, time);   % both may be [] or omitted; time is in seconds
    %   link.close();                              % or link.abort(reason) after a failure
    %
    % A third argument is the shared key; the default is the environment variable SONO_LINK_KEY.
    % A link that is deleted without close() leaves the stream incomplete.
    % A missing or slow pipeline raises no error: push returns false, and `message` has the reason.

    properties
        timeout = 5;  % seconds that a write may take
    end
    properties (SetAccess = private)
        message = '';
    end
    properties (Access = private)
        host, port, description, key
        client = [];
        last_failure_time = [];
        next_sequence = 0;
    end

    methods
        function self = SonoTcp(uri, description, key)
            parts = regexp(char(uri), '^tcp://(.+):(\d+)$', 'tokens', 'once');
            if isempty(parts)
                error('sono:link', 'uri="%s" is invalid; expected tcp://HOST:PORT', uri);
            end
            if nargin < 3 || isempty(key), key = getenv('SONO_LINK_KEY'); end
            self.key = char(key);
            self.host = parts{1};
            self.port = str2double(parts{2});
            self.describe(description);
        end

        function ok = describe(self, description)
            % Sets the description, a struct, of subsequent buffers.
            self.description = description;
            if isempty(self.client)
                ok = self.connect();
            else
                ok = self.send_description();
            end
        end

        function ok = push(self, samples, sequence, time)
            if nargin < 3 || isempty(sequence), sequence = self.next_sequence; end
            nanoseconds = -1;
            if nargin > 3 && ~isempty(time), nanoseconds = round(double(time) * 1e9); end
            sequence = double(sequence);  % an integer would narrow the whole header to its own type
            self.next_sequence = sequence + 1;
            payload = typecast(sono_link_samples(samples, self.description), 'uint8');
            ok = self.connect() && self.send_record(2, payload, sequence, nanoseconds);
        end

        function ok = close(self)
            ok = ~isempty(self.client) && self.send_record(3, uint8([]), self.next_sequence, -1);
            self.client = [];
        end

        function ok = abort(self, reason)
            % Ends the stream as failed. If the reason is '', the link only disconnects.
            ok = ~isempty(self.client) && (isempty(reason) || self.send_text('SERR', char(reason)));
            self.client = [];
        end
    end

    methods (Access = private)
        function ok = connect(self)
            ok = ~isempty(self.client);
            % A connection attempt can block the scanner's callback for 1 s, so retry at most every 5 s.
            if ok || (~isempty(self.last_failure_time) && toc(self.last_failure_time) < 5)
                return
            end
            try
                self.client = tcpclient(self.host, self.port, 'Timeout', self.timeout, 'ConnectTimeout', 1);
                ok = (isempty(self.key) || self.send_text('SKEY', self.key)) && self.send_description();
            catch exception
                self.handle_failure(exception.message);
            end
        end

        function ok = send_description(self)
            ok = self.send_record(1, unicode2native(jsonencode(self.description), 'UTF-8'), -1, -1);
        end

        function ok = send_record(self, type, payload, sequence, nanoseconds)
            % Sends one record of docs/reference/sono-format.md, with no checksums.
            header = [uint8('SONO'), uint8([1, 0, type, 0]), ...
                      typecast(int64([numel(payload), sequence, -1, -1, nanoseconds, -1, 0]), 'uint8')];
            ok = self.write_message(header, payload);
        end

        function ok = send_text(self, magic, text)
            % Sends a key or an abort reason; see docs/reference/link-protocol.md.
            payload = unicode2native(text, 'UTF-8');
            payload = payload(1:min(numel(payload), 1024));
            header = [uint8(magic), typecast(uint32(numel(payload)), 'uint8'), zeros(1, 56, 'uint8')];
            ok = self.write_message(header, payload);
        end

        function ok = write_message(self, header, payload)
            ok = false;
            try
                if self.client.NumBytesAvailable > 24  % the pipeline sends data only to reject the stream
                    reply = read(self.client);
                    error('sono:link', 'the pipeline rejected the stream: %s', char(reply(25:end)));
                end
                write(self.client, header);
                if ~isempty(payload), write(self.client, reshape(payload, 1, [])); end
                ok = true;
            catch exception
                self.handle_failure(exception.message);
            end
        end

        function handle_failure(self, reason)
            self.message = reason;
            self.client = [];
            self.last_failure_time = tic;
        end
    end
end
